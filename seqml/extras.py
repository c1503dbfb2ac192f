"""The optional dependencies."""

import re
import shlex
from importlib import metadata
from importlib.util import find_spec

from seqml.errors import InputError


def require(extra: str, user: str, *modules: str) -> None:
    """The advice names the extra's packages, so that it works however seqml itself was installed."""
    if all(map(find_spec, modules)):
        return
    lines = metadata.requires("seqml") or []
    packages = [line.partition(";")[0] for line in lines if re.search(f"extra == .{extra}.$", line)]
    raise InputError(f"{user} needs the extra `{extra}`. Install it with: pip install {shlex.join(packages)}")
