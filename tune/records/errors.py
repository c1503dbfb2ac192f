"""The errors that a faulty sweep and a failure of Ray raise."""

from seqml.errors import InputError


class SweepError(InputError):
    """A fault in a sweep, at this `line` of its file, counted from 1, or in this `override`, where known."""

    def __init__(self, message: str, line: int | None = None, override: str | None = None) -> None:
        super().__init__(message)
        self.line = line
        self.override = override


class RayError(RuntimeError):
    """Ray itself has failed, not a trial. `log` is what it said."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log
