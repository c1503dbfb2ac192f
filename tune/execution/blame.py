"""Finds the user's own line in a failure's traceback."""

import re

from seqml.plugins.user_code import Source, UserCode

_FRAME = re.compile(r'^  File "(.*)", line (\d+), in (.*)\n((?:    .*\n)*)', re.MULTILINE)
_PLACE = re.compile(r"^\S+\.py:\d+ in \S+: ")


def locate_error(error: str, traceback: str, code: UserCode | None) -> tuple[str, str]:
    """Prefix the error with the innermost line of `code` that led to it, and quote `code` in the traceback.

    A worker may lack the file, or see a later version of it than the snapshot that it ran.
    """
    sources: dict[str, Source] = {}
    for source in code.sources if code else ():
        # faulthandler spells a path in ASCII.
        sources[source.file] = sources[source.file.encode("ascii", "backslashreplace").decode()] = source
    place = ""

    def quoted(frame: re.Match[str]) -> str:
        nonlocal place
        file, number, function, shown = frame.groups()
        if not (source := sources.get(file)):
            return frame[0]
        place = f"{source.relative_path}:{number} in {function}: "
        line = "".join(source.text.split("\n")[int(number) - 1 : int(number)]).strip()
        return frame[0] if line in shown else f"{frame[0].removesuffix(shown)}    {line}\n"

    traceback = _FRAME.sub(quoted, traceback)
    return place + error, traceback


def without_place(error: str) -> str:
    return _PLACE.sub("", error)


def one_line(error: BaseException) -> str:
    try:
        lines = str(error).strip().splitlines()
    except BaseException:
        lines = ["<exception str() failed>"]
    return ": ".join([type(error).__name__, *lines[:1]])
