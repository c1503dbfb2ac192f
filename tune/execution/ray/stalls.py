"""Tells a trial that has stalled from one whose steps are slow."""

STALL_SECONDS = 60.0
STALL_GAPS = 100


class StallDetector:
    """A trial's signs of life. A stall is `STALL_GAPS` mean gaps, and `least` seconds, with none."""

    def __init__(self, start: float, least: float) -> None:
        self._start = self._last = start
        self._least = least
        self._beats = 0

    def beat(self, now: float) -> None:
        self._last = now
        self._beats += 1

    def stalled(self, now: float) -> float:
        """The seconds of silence if they count as a stall, else 0."""
        gap = (self._last - self._start) / max(1, self._beats)
        silence = now - self._last
        return silence if silence >= max(self._least, STALL_GAPS * gap) else 0.0
