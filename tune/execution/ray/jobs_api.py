"""The service's driver: answers its questions from Ray's Jobs API."""

import os
from typing import Any

import ray

from seqml.errors import InputError
from tune.execution.ray.channel import Channel
from tune.execution.ray.scheduling import live_nodes

STOP_SECONDS = 60
"""How long a controller that is told to stop may take to write its tables, before Ray kills it."""


class Jobs:
    """Each public method is a question that the service may ask."""

    def __init__(self, dashboard: str | None) -> None:
        from ray.job_submission import JobSubmissionClient

        if not dashboard:
            raise InputError(
                "This Ray cluster has no Jobs API. Install ray[default] on its head, and start it without "
                "--include-dashboard=false."
            )
        for variable in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):
            os.environ.pop(variable, None)  # the client would prefer them to its argument
        os.environ["no_proxy"] = "*"
        try:
            self._client = JobSubmissionClient(f"http://{dashboard}")
        except ConnectionError:
            raise InputError(
                f"Cannot reach Ray's Jobs API at {dashboard}. Run seqml serve on the cluster's head."
            ) from None

    def cluster(self) -> dict[str, Any]:
        return {"nodes": live_nodes(), "free": ray.available_resources()}

    def address(self) -> str:
        return str(ray.get_runtime_context().gcs_address)

    def submit(self, job: str, command: str, variables: dict[str, str]) -> None:
        """On this node, which has the store and the data."""
        self._client.submit_job(
            submission_id=job,
            entrypoint=command,
            entrypoint_label_selector={"ray.io/node-id": ray.get_runtime_context().get_node_id()},
            runtime_env={"env_vars": variables | {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_SECONDS)}},
        )

    def look(self, job: str) -> tuple[str, str] | None:
        """The job's status and Ray's words on it, or None if this Ray has never had it."""
        try:
            details = self._client.get_job_info(job)
        except RuntimeError as error:
            if "status code 404" in str(error):
                return None
            raise
        return str(details.status.value), details.message or ""

    def stop(self, job: str) -> None:
        self._client.stop_job(job)


def answer(channel: Channel, jobs: Jobs) -> None:
    """An answer is (what went wrong or None, the value)."""
    channel.send(("ready", ()))
    while True:
        question, arguments = channel.receive()
        try:
            reply = None, getattr(jobs, question)(*arguments)
        except (OSError, RuntimeError, ray.exceptions.RayError) as error:
            channel.send((" ".join(str(error).split())[-300:] or type(error).__name__, None))
        else:
            channel.send(reply)
