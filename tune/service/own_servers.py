"""Which addresses a `seqml serve` of this user holds at this moment."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tune.service.tokens import token_file

WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
"""The addresses that stand for all of a machine's, each with the one at which the machine itself asks."""


@contextmanager
def registered() -> Iterator[None]:
    """Record this process as a server. If that fails, its clients have to name it and give its token."""
    path = _folder() / str(os.getpid())
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        path.touch()
    try:
        yield
    finally:
        with suppress(OSError):
            path.unlink()


def own_address(host: str, port: int | None) -> str | None:
    """Return the IP address of `host` at which one of the user's servers listens on the port, if any does.

    The system is asked, since a killed server leaves its record, and another program may take its port.
    """
    wanted = WILDCARDS.values() if host == "localhost" else [WILDCARDS.get(host, host)]
    for record in _folder().glob("*"):
        with suppress(ValueError, psutil.Error):
            server = psutil.Process(int(record.name))
            if server.username() != psutil.Process().username():
                continue
            for connection in server.net_connections("tcp"):
                if connection.status == psutil.CONN_LISTEN and connection.laddr.port == port:
                    address: str = WILDCARDS.get(connection.laddr.ip, connection.laddr.ip)
                    if address in wanted:
                        return address
    return None


def _folder() -> Path:
    return token_file().with_name("servers")
