"""Fetching a published archive into the cache."""

import hashlib
import os
import sys
from pathlib import Path

from seqml.data.cache import cache_folder, replacing
from seqml.data.catalog import Archive
from seqml.data.progress import meter
from seqml.errors import InputError

TIMEOUT_SECONDS = 30


def download_path(archive: Archive) -> Path:
    return cache_folder() / "downloads" / archive.file


def download(archive: Archive, root: Path | None) -> None:
    """Puts the archive at its download path. Nothing is kept unless its checksum is right."""
    import requests

    path = download_path(archive)
    by_hand = (
        f"Nothing was kept. Try again, or get {archive.file} by hand and put it in "
        f"{root or 'a folder that you give as --data'}."
    )
    with replacing(path) as partial:
        if path.exists():
            return
        print(f"Downloading {archive.url} (about {archive.megabytes:,} MB)", file=sys.stderr)
        md5 = hashlib.md5(usedforsecurity=False)
        try:
            with requests.get(archive.url, stream=True, timeout=TIMEOUT_SECONDS) as response:
                response.raise_for_status()
                total = int(response.headers.get("Content-Length", 0))
                with partial.open("wb") as file, meter(archive.file, total) as advance:
                    for block in response.iter_content(2**18):
                        md5.update(block)
                        advance(file.write(block))
                    file.flush()
                    os.fsync(file.fileno())
        except requests.RequestException as error:
            raise InputError(f"Cannot download {archive.url}: {error}. {by_hand}") from error
        if md5.hexdigest() not in archive.md5:
            raise InputError(
                f"The download of {archive.url} fails its checksum: its {partial.stat().st_size:,} bytes "
                f"have MD5 {md5.hexdigest()}, not {archive.md5[0]}. The server may have sent a web page "
                f"instead. {by_hand}"
            )
        partial.replace(path)
