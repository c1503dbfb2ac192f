"""The class that tells a copy of a backbone's parameter from one that a method has made itself."""

from torch import nn


class BackboneParameter(nn.Parameter):
    """A deep copy keeps the class. Such a copy is usually a teacher or an anchor, which must not train."""
