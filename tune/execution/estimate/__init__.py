"""`seqml sweep --estimate`: what the rest of a sweep will cost.

workload (the trials left) -> pilots (a timing for each shape) -> costs (of each trial) -> schedule (of all)
"""

from tune.execution.estimate.lines import print_estimate

__all__ = ["print_estimate"]
