"""All that we use of Ray's private parts. It offers no public way to do these things."""

from pathlib import Path
from typing import Any

from ray._private import ray_constants, services, utils
from ray._private.node import Node
from ray.air.execution._internal import RayActorManager
from ray.exceptions import RayActorError, RayTaskError
from ray.train._internal import storage
from ray.tune import registry
from ray.tune.experiment import Trial


def omit_idle_services(*, jobs_api: bool) -> None:
    """Keep `ray.init` from starting the autoscaler's monitor, the log relay and the dashboard.

    Here they have nothing to do but report usage, and they cost a quarter of the start-up and 270 MB. Of the
    dashboard's processes, the Jobs API needs two modules of the head, and the agent.
    """
    for service in ("start_monitor", "start_log_monitor", *([] if jobs_api else ["start_api_server"])):
        setattr(Node, service, lambda *arguments, **options: None)
    if not jobs_api:
        # The agent then stays as small as it is without ray[default], and opens no port.
        utils.get_dashboard_dependency_error = lambda: ImportError("The dashboard is not wanted.")
        return
    start_process, start_raylet = services.start_ray_process, services.start_raylet

    def start_with_fewer_modules(command: list[str], process_type: str, **options: Any) -> Any:
        if process_type == ray_constants.PROCESS_TYPE_DASHBOARD:
            command = [*command, "--modules-to-load=JobHead,NodeHead"]
        return start_process(command, process_type, **options)

    def start_on_any_port(*arguments: Any, **options: Any) -> Any:
        """Another Ray on this machine may have the agent's usual port."""
        options["dashboard_agent_listen_port"] = 0
        return start_raylet(*arguments, **options)

    services.start_ray_process = start_with_fewer_modules  # type: ignore[assignment]
    services.start_raylet = start_on_any_port


def resolve_address(address: str) -> str:
    """The HOST:PORT that `ray.init` would join. ConnectionError if `auto` finds none."""
    return str(services.get_ray_address_from_environment(address, None)) if address == "auto" else address


def runs_a_node() -> bool:
    """Whether this machine has a Ray node. Without one, `ray.init` waits a minute before it fails."""
    return bool(services.find_node_ids())


def leave_nothing_on_the_cluster(folder: Path) -> None:
    """Keep Tune's files in our folder, not the node's, and its registry in this process, not on the head."""
    storage._get_ray_train_session_dir = lambda: str(folder)
    registry._internal_kv_initialized = lambda: False


def survive_any_actor_failure() -> None:
    """Make Tune treat every error of Ray's own as the death of the one actor that it concerns.

    It knows only two kinds, so a worker killed by Ray's memory monitor would end the whole run.
    """
    handle = RayActorManager._actor_task_failed

    def handle_any(self: RayActorManager, tracked_actor_task: Any, exception: Exception) -> None:
        if not isinstance(exception, RayActorError | RayTaskError):
            # The first line only: the monitor goes on to list the command lines of other programs.
            exception = RayActorError(error_msg=str(exception).strip().partition("\n")[0])
        handle(self, tracked_actor_task, exception)

    RayActorManager._actor_task_failed = handle_any  # type: ignore[method-assign]


def forget_ended_trials(wrapper: Any) -> None:
    """Tune keeps each trial with its last result, weights and all, and walks the list at every step."""
    controller = wrapper._tune_controller
    ended = controller._stopped_trials
    controller._trials[:] = [trial for trial in controller._trials if trial not in ended]
    controller._trials_to_cache -= ended
    ended.clear()


def keep_freed_actor(wrapper: Any, keep: bool) -> None:
    """Tune holds on to one actor that has no next trial, and so to a place that another sweep could use."""
    wrapper._tune_controller._actor_cache._may_keep_one = keep


def share_one_folder(trial: Any) -> None:
    """Tune makes new folders for each trial. Ours write no files."""
    trial.relative_logdir = trial.storage.trial_dir_name = "trial"


def pop_error(trial: Trial) -> str:
    """Why the trial's actor died. `Trial.get_error` sees only what a checkpoint has copied to storage."""
    path = Path(trial.error_file)
    _heading, _, report = path.read_text().partition("\n")
    path.unlink()
    return report
