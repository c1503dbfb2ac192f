"""`seqml sweep --estimate`: times a pilot of each shape of trial, and adds up what the sweep has left."""

from tune.execution.estimate.lines import print_estimate

__all__ = ["print_estimate"]
