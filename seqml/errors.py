"""The error that bad input raises."""


class InputError(ValueError):
    """A setting, file or data set cannot be used. The message names it, and is shown as it is."""
