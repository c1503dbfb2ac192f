"""Joins a user's Ray cluster, or says why that cannot be done."""

import os
import socket
from typing import Any

import ray
from ray.exceptions import AuthenticationError

from seqml.errors import InputError
from tune.execution.ray import internals
from tune.records.jobs import check_address

CONNECT_SECONDS = 5


def join(address: str) -> Any:
    """What `ray.init` returns."""
    try:
        address = internals.resolve_address(address)
    except ConnectionError:
        raise InputError("--address auto: no Ray runs on this machine, and RAY_ADDRESS is not set.") from None
    check_address(address)
    _knock(address)
    if not internals.runs_a_node():
        raise InputError(
            f"This machine is not a node of the Ray cluster at {address}. Run seqml on the head, or first "
            f"join with: ray start --address {address} --num-cpus 0"
        )
    # Ray puts the working folder on every worker's import path. On another node, anyone could make ours.
    os.chdir("/")
    try:
        return ray.init(address=address, log_to_driver=False)
    except AuthenticationError:
        raise InputError(
            f"The Ray cluster at {address} needs its token, in RAY_AUTH_TOKEN, RAY_AUTH_TOKEN_PATH or "
            "~/.ray/auth_token, and this one is missing or wrong. For a cluster without authentication, "
            "set RAY_AUTH_MODE=disabled."
        ) from None
    except (ConnectionError, RuntimeError) as error:
        reason = " ".join(str(error.__cause__ or error).split())
        raise InputError(f"Cannot join the Ray cluster at {address}: {reason:.400}") from None


def _knock(address: str) -> None:
    """Ray itself goes on trying for minutes."""
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(
            f"Cannot reach a Ray cluster at {address}: {reason}. "
            "Give the address that `ray start --head` printed."
        ) from None
