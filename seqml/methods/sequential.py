"""One domain after another, with nothing to protect the earlier ones."""

from seqml.methods.base import Method


class Sequential(Method):
    """Adam on the current domain's loss, for the trunk and the current head."""

    shares_beginnings = True
    task_free = True
