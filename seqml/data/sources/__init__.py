"""The readers, each of which turns one kind of files or objects into labelled images."""
