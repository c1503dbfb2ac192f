"""A baseline: the network is scored as it comes."""

from seqml.methods.base import Method


class Untrained(Method):
    shares_beginnings = True
    task_free = True

    def steps(self) -> int:
        return 0
