"""The process that hands runs to W&B or MLflow. No other imports these libraries."""

import os
import signal
import sys
import time
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

DESTINATION = {
    "wandb": ("WANDB_BASE_URL", "WANDB_ENTITY", "WANDB_PROJECT", "WANDB_MODE"),
    "mlflow": ("MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID"),
}
"""The variables that tell each library where a run goes."""


class Run(NamedTuple):
    id: str
    """It lets a run that was cut short be sent again without a second appearing."""
    sweep: str
    title: str
    settings: dict[str, Any]
    metrics: dict[str, float]
    curves: list[tuple[int, dict[str, float]]]
    done: bool


def to_wandb(run: Run) -> None:
    import wandb

    # What W&B would record of this process and its machine says nothing of the trial.
    settings = wandb.Settings(console="off", disable_git=True, x_disable_meta=True, x_disable_stats=True)
    logged = wandb.init(
        id=run.id, resume="allow", name=run.title, group=run.sweep, config=run.settings, settings=settings
    )
    for step, values in run.curves:
        logged.log(values, step=step)
    logged.summary.update(run.metrics)
    logged.finish(exit_code=0 if run.done else 1)


def to_mlflow(run: Run) -> None:
    import mlflow
    from mlflow.entities import Metric, Param

    os.environ.pop("MLFLOW_RUN_ID", None)  # or every trial would go into that run
    client, now = mlflow.MlflowClient(), int(time.time() * 1000)
    for earlier in mlflow.search_runs(filter_string=f"tags.seqml_id = '{run.id}'", output_format="list"):
        if earlier.info.end_time:
            return
        client.delete_run(earlier.info.run_id)
    started = mlflow.start_run(run_name=run.title, tags={"sweep": run.sweep, "seqml_id": run.id})
    steps = [*run.curves, (0, run.metrics)]
    metrics = [Metric(key, value, now, step) for step, values in steps for key, value in values.items()]
    params = [Param(key, str(value)) for key, value in run.settings.items()]
    client.log_batch(started.info.run_id, metrics, params, synchronous=True)
    mlflow.end_run("FINISHED" if run.done else "FAILED")


def serve(name: str, connection: Connection, patience: int) -> None:
    """Answer each run with None or a fault. The alarm ends this process if the library hangs."""
    send = {"wandb": to_wandb, "mlflow": to_mlflow}[name]
    try:
        while True:
            run = connection.recv()
            signal.alarm(patience)
            send(run)
            signal.alarm(0)
            connection.send(None)
    except Exception as error:
        connection.send(f"{type(error).__name__}: {error}")
    finally:
        os._exit(0)  # At exit, the libraries would mark a run that is incomplete as finished.


if __name__ == "__main__":
    serve(sys.argv[1], Connection(int(sys.argv[2])), int(sys.argv[3]))
