"""What `tune.sweep` and `tune.load` return."""

from functools import cached_property

import pandas as pd

from tune.analysis.curves import curves
from tune.analysis.sweep_results import SweepResults


class Tables:
    """A sweep's DataFrames. The comparisons are computed when they are first asked for."""

    def __init__(self, sweep: SweepResults) -> None:
        self.trials: pd.DataFrame = sweep.trials
        self.summary: pd.DataFrame = sweep.summary
        self.points: pd.DataFrame = sweep.points
        self._sweep = sweep

    def __repr__(self) -> str:
        return repr(self.summary)

    @cached_property
    def curves(self) -> pd.DataFrame:
        """The training curves, with a row for each logged point of each trial that has ended."""
        return curves(self._sweep)

    @property
    def effects(self) -> pd.DataFrame:
        """What each swept key does to each metric, between cells that are otherwise equal."""
        return self._sweep.effects

    @property
    def primary(self) -> pd.DataFrame:
        """The comparisons that the sweep file names as its primary ones."""
        return self._sweep.primary

    @property
    def orders(self) -> pd.DataFrame:
        """Each method's spread across the orders of its domains."""
        return self._sweep.orders

    @property
    def decay(self) -> pd.DataFrame:
        """Each `tasks` cell's decay fit, with bootstrap intervals."""
        return self._sweep.decay

    @property
    def versions(self) -> pd.DataFrame:
        """The sweep's earlier versions, which `load` reads as NAME@N, and what changed in each."""
        return self._sweep.versions
