"""The Tune actor. It runs one job after another, each on a thread, and reports on it at every step."""

import importlib
import pickle
import time
import traceback
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, Self

from seqml.result import Checkpoint, Result
from tune.runner.channel import Order, installation
from tune.runner.loading import for_good

with for_good():
    import ray
    from ray.tune import Trainable

PROGRESS_SECONDS = 1.0
STANDBY_SECONDS = 0.1


@dataclass(frozen=True)
class Assignment:
    """An order, with its data sets and checkpoint in the object store, as one value of a Tune config."""

    order: Order
    datasets: dict[str, ray.ObjectRef]
    checkpoint: ray.ObjectRef | None

    def __deepcopy__(self, memo: object) -> Self:
        """Tune copies configs freely, and a copied reference no longer knows who owns its object."""
        return self


class Worker(Trainable):
    """Takes {"assignment": Assignment, or None to stand by}. A step gives reports, each (kind, *values)."""

    def setup(self, config: dict[str, Any]) -> None:
        # A worker counts as ready only with torch loaded. The driver imports this module, and needs none.
        with for_good():
            importlib.import_module("seqml.trial")
        self._installation = installation()
        self._thread = ThreadPoolExecutor(max_workers=1)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        assignment = new_config["assignment"]
        self._fraction = 0.0
        self._failed = False
        self._unsent: deque[Checkpoint] = deque(maxlen=1)
        self._warnings: deque[str] = deque()
        self._trial: Future[Result] | None = assignment and self._thread.submit(self._run, assignment)
        return True

    def step(self) -> dict[str, Any]:
        if self._failed:
            raise RuntimeError("This worker is retired.")  # Tune never reuses an actor that has raised
        last = self._report()
        reports: list[tuple[Any, ...]] = [("warned", self._warnings.pop())] if self._warnings else []
        if self._unsent and last[0] != "finished":
            reports.append(("saved", self._unsent.pop()))
        return {"reports": [*reports, last], "installation": self._installation}

    def _setup_logdir(self) -> None:
        """Tune would make a folder on each node, and leave it there."""

    def _report(self) -> tuple[Any, ...]:
        if self._trial is None:
            time.sleep(STANDBY_SECONDS)
            return ("ready",)
        if not wait([self._trial], timeout=PROGRESS_SECONDS).done:
            return "progressed", self._fraction
        error = self._trial.exception()
        if error is None:
            return "finished", self._trial.result()
        self._failed = True
        report = "failed", _one_line(error), "".join(traceback.format_exception(error))
        traceback.clear_frames(error.__traceback__)  # they hold the failed trial's tensors
        return report

    def _run(self, assignment: Assignment) -> Result:
        from seqml import trial

        config, seed = pickle.loads(assignment.order.call)
        datasets = {name: ray.get(reference) for name, reference in assignment.datasets.items()}
        share = assignment.order.share
        last = ray.get(assignment.checkpoint) if assignment.checkpoint else None
        checkpoints = trial.Checkpoints(
            assignment.order.checkpoint_seconds, self._unsent.append, self._warnings.append, last
        )
        return trial.run_trial(
            config,
            seed,
            datasets,
            device=share.device,
            threads=share.threads,
            progress=self._progressed,
            checkpoints=checkpoints,
        )

    def _progressed(self, fraction: float) -> None:
        self._fraction = fraction


def _one_line(error: BaseException) -> str:
    return ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])
