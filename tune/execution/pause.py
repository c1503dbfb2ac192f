"""A stop that repeats nothing: no trial starts, and each running one is saved after its step, and ends."""

import threading

requested = threading.Event()
"""A flag, since a signal handler that raised would cut short a message from the driver."""


class Paused(BaseException):
    """The sweep has stopped as requested, with work left."""
