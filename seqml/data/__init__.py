"""Image sources, decoded into one uint8 array per split."""

from seqml.data.loading import from_object, load, pending_download

__all__ = ["from_object", "load", "pending_download"]
