"""The browsers that are signed in."""

import hmac
import logging
import secrets
import time
from contextlib import suppress
from pathlib import Path

from seqml.errors import InputError
from tune.service.tokens import token_file

LIFE_SECONDS = 30 * 24 * 3600

log = logging.getLogger("seqml")


class Sessions:
    """The browsers' sessions.

    Each is an empty file beside the token's, as old as the session and named by a hash of its cookie. The
    token is the hash's key, so a new token ends them all.
    """

    def __init__(self, token: bytes) -> None:
        self._token = token
        self._folder = token_file().with_name("sessions")
        self._unsaved: dict[Path, float] = {}

    def begin(self) -> str:
        """Begin a session and return its cookie."""
        cookie = secrets.token_urlsafe(32)
        try:
            self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._path(cookie).touch(mode=0o600)
        except OSError as error:
            log.warning("Cannot write to %s: %s. A restart signs browsers out.", self._folder, error.strerror)
            self._unsaved[self._path(cookie)] = time.time()
        with suppress(OSError):
            for path in self._folder.iterdir():
                if not self._lives(path):
                    path.unlink()
        return cookie

    def has(self, cookie: str) -> bool:
        return self._lives(self._path(cookie))

    def end(self, cookie: str) -> None:
        path = self._path(cookie)
        if self._unsaved.pop(path, None) is None and self._lives(path):
            try:
                path.unlink(missing_ok=True)
            except OSError as error:
                raise InputError(f"Cannot sign out, since {path} stays: {error.strerror}") from None

    def _lives(self, path: Path) -> bool:
        try:
            return time.time() - (self._unsaved.get(path) or path.stat().st_mtime) < LIFE_SECONDS
        except OSError:
            return False

    def _path(self, cookie: str) -> Path:
        return self._folder / hmac.digest(self._token, cookie.encode(errors="replace"), "sha256").hex()
