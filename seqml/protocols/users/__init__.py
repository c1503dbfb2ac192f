"""A user's `seqml.Protocol`, which runs as one stage."""
