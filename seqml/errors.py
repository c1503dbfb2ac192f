"""The errors that are a user's to mend."""


class InputError(ValueError):
    """A setting, file or data set cannot be used. The message names it, and is shown as it is."""


class DataWarning(UserWarning):
    """A data set loads, and something about it may spoil the results."""


class Unsavable(TypeError):
    """Part of a trial's state would not come back from a checkpoint as it is."""
