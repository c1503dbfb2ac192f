"""Fetching a published archive into the cache."""

import io
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from seqml.cache_folder import cache_folder, replacing
from seqml.data.catalog import Archive
from seqml.data.progress import meter
from seqml.errors import InputError

TIMEOUT_SECONDS = 30


def download_path(archive: Archive) -> Path:
    return cache_folder() / "downloads" / archive.file


def download(archive: Archive, root: Path | None) -> None:
    """Puts the archive at its download path. Nothing is kept unless its checksum is right."""
    import pooch

    path = download_path(archive)
    by_hand = (
        f"Nothing was kept. Try again, or get {archive.file} by hand and put it in "
        f"{root or 'a folder that you give as --data'}."
    )
    with replacing(path) as partial:
        if path.exists():
            return
        print(f"Downloading {archive.url} (about {archive.megabytes:,} MB)", file=sys.stderr)
        try:
            with (
                meter(archive.file, archive.megabytes * 10**6) as advance,
                _Metered(partial, advance) as file,
            ):
                pooch.HTTPDownloader(chunk_size=2**18, timeout=TIMEOUT_SECONDS)(archive.url, file, None)
                os.fsync(file.fileno())
        except OSError as error:  # The network's errors are among these.
            raise InputError(f"Cannot download {archive.url} to {path.parent}: {error}. {by_hand}") from error
        md5 = pooch.file_hash(str(partial), "md5")
        if md5 not in archive.md5:
            raise InputError(
                f"The download of {archive.url} fails its checksum: its {partial.stat().st_size:,} bytes "
                f"have MD5 {md5}, not {archive.md5[0]}. The server may have sent a web page. {by_hand}"
            )
        partial.replace(path)


class _Metered(io.BufferedWriter):
    def __init__(self, path: Path, advance: Callable[[int], None]) -> None:
        super().__init__(io.FileIO(path, "w"))
        self.advance = advance

    def write(self, block: Any) -> int:
        self.advance(len(block))
        return super().write(block)
