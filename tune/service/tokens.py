"""Where the service's token comes from."""

import os
import re
import secrets
from pathlib import Path

from platformdirs import user_config_path

from seqml.errors import InputError


def token_file() -> Path:
    """Return the token's path. It is not in the store, which gets copied and shared."""
    return user_config_path("seqml") / "token"


def given_token() -> str | None:
    return os.environ.get("SEQML_TOKEN", "").strip() or None


def kept_token() -> str | None:
    try:
        return token_file().read_text("utf-8-sig").strip() or None
    except FileNotFoundError:
        return None
    except (OSError, UnicodeError) as error:
        raise InputError(f"Cannot read the token in {token_file()}: {error}") from None


def servers_token() -> tuple[str, str]:
    """Return the token, and where it is. It leaves the environment, which trials would inherit."""
    token, place = given_token(), "SEQML_TOKEN"
    os.environ.pop("SEQML_TOKEN", None)
    if token is None:
        path = token_file()
        place = str(path)
        try:
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            path.touch(mode=0o600)
            path.chmod(0o600)
            if (token := kept_token()) is None:
                path.write_text((token := secrets.token_hex(32)) + "\n")
        except OSError as error:
            raise InputError(f"Cannot keep a token in {path}: {error.strerror}. Set SEQML_TOKEN.") from None
    return check_token(token, place), place


def check_token(token: str, place: str) -> str:
    if not re.fullmatch("[!-~]+", token):
        raise InputError(f"The token in {place} must be ASCII, without spaces.")
    return token
