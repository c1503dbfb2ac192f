"""The errors that are a user's to mend, and those that end or hamper a trial."""


class InputError(ValueError):
    """A setting, file or data set cannot be used. The message names it, and is shown as it is."""


class DataWarning(UserWarning):
    """A data set loads, and something about it may spoil the results."""


class Diverged(Exception):
    """A loss, a weight or a prediction is no longer finite."""


class Unsavable(TypeError):
    """Part of a trial's state would not come back from a checkpoint as it is."""
