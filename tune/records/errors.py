"""The error that a failure of Ray raises."""


class RayError(RuntimeError):
    """Ray itself has failed, not a trial. `log` is what it said."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log
