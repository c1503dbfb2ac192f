"""The user's cache, which holds decoded data, features, downloads and modules written from source."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from seqml.errors import InputError


def cache_folder() -> Path:
    return Path(os.environ.get("SEQML_CACHE") or user_cache_path("seqml")).expanduser()


@contextmanager
def replacing(path: Path, waiting: Callable[[], None] | None = None) -> Iterator[Path]:
    """Locks `path`, and yields a scratch path beside it that is gone afterwards."""
    with writing(path.parent), FileLock(f"{path}.lock").acquire(cancel_check=waiting):  # type: ignore[arg-type]
        partial = Path(f"{path}.partial")
        try:
            yield partial
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write to the cache {folder}: {error.strerror or error}. "
            "Set SEQML_CACHE to a writable folder with room."
        ) from error
