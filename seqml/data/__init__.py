"""Images, vectors and texts, decoded into one array per split."""

from seqml.data.items import texts
from seqml.data.loading import from_object, load, pending_download

__all__ = ["from_object", "load", "pending_download", "texts"]
