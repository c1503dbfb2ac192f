"""All that we use of Ray's private parts. It offers no public way to do these things.

Each function imports its own, so that `check` can run where one is missing.
"""

import inspect
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from seqml.errors import InputError

TESTED = "2.61"

PRIVATE_NAMES = {
    "ray:init": ["_temp_dir"],
    "ray._private.node:Node": ["start_api_server", "start_log_monitor", "start_monitor"],
    "ray._private.ray_constants": ["PROCESS_TYPE_DASHBOARD", "PROCESS_TYPE_RAYLET", "RAY_START_HOOK"],
    "ray._private.services": ["find_node_ids", "get_ray_address_from_environment", "start_ray_process"],
    "ray._private.services:start_raylet": ["--dashboard_agent_command={}", "dashboard_agent_listen_port"],
    "ray.air.execution._internal:RayActorManager": ["_actor_task_failed"],
    "ray.train._internal.storage": ["_get_ray_train_session_dir"],
    "ray.train._internal.storage:StorageContext.__init__": ["trial_dir_name"],
    "ray.tune:Trainable": ["_setup_logdir"],
    "ray.tune.execution.insufficient_resources_manager:_InsufficientResourcesManager": [
        "on_no_available_trials"
    ],
    "ray.tune.execution.tune_controller:TuneController._update_trial_queue": ["blocking"],
    "ray.tune.execution.tune_controller:TrialRunnerWrapper.__init__": ["_tune_controller"],
    "ray.tune.execution.tune_controller:TuneController.__init__": [
        "_actor_cache",
        "_stopped_trials",
        "_trials",
        "_trials_to_cache",
    ],
    "ray.tune.experiment:Trial": ["error_file"],
    "ray.tune.experiment:Trial.__init__": ["relative_logdir", "storage", "temporary_state"],
    "ray.tune.experiment.trial:_TemporaryTrialState.__init__": ["ray_actor"],
    "ray.tune.registry": ["_internal_kv_initialized"],
    "ray.tune.utils.object_cache:_ObjectCache": ["increase_max"],
    "ray.tune.utils.object_cache:_ObjectCache.__init__": ["_may_keep_one"],
}
"""Members of a module or class, and the arguments or attributes that a function's code names."""

IDLE_PROGRAM = [sys.executable, "-I", "-S", "-c", "import sys; sys.stdin.read()"]
NO_AGENT = [
    f"--dashboard_agent_command={subprocess.list2cmdline(IDLE_PROGRAM)}",
    "--metrics-agent-port=-1",
    "--metrics_export_port=-1",
    "--dashboard_agent_listen_port=-1",
]
"""A raylet insists on an agent, and waits for its ports unless they are -1. Of two flags, the later holds."""


def check() -> None:
    """InputError if the installed Ray lacks any of them. Replacing a name that has gone fails silently."""
    missing = [
        f"{owner.replace(':', '.')}.{name}"
        for owner, names in PRIVATE_NAMES.items()
        for name in names
        if name not in _members(owner)
    ]
    if missing:
        raise InputError(
            f"Ray {metadata.version('ray')} lacks {', '.join(missing)}, which seqml needs. "
            f"seqml is tested with Ray {TESTED}: pip install 'ray[tune]=={TESTED}.*'"
        )


def _members(owner: str) -> set[object]:
    try:
        found = inspect.unwrap(resolve_name(owner))
    except (ImportError, AttributeError):
        return set()
    if inspect.isfunction(found):
        return {*found.__code__.co_names, *found.__code__.co_varnames, *found.__code__.co_consts}
    return set(dir(found))


def omit_idle_services(*, jobs_api: bool) -> None:
    """Keep `ray.init` from starting the autoscaler's monitor, the log relay and the dashboard.

    Here they have nothing to do but report usage, and they cost a quarter of the start-up and 270 MB. Of the
    dashboard's processes, the Jobs API needs two modules of the head, and the agent.
    """
    from ray._private import ray_constants, services
    from ray._private.node import Node

    for service in ("start_monitor", "start_log_monitor", *([] if jobs_api else ["start_api_server"])):
        setattr(Node, service, lambda *arguments, **options: None)
    start_process, start_raylet = services.start_ray_process, services.start_raylet

    def start_smaller(command: list[str], process_type: str, **options: Any) -> Any:
        if process_type == ray_constants.PROCESS_TYPE_DASHBOARD:
            command = [*command, "--modules-to-load=JobHead,NodeHead"]
        elif process_type == ray_constants.PROCESS_TYPE_RAYLET and not jobs_api:
            command = [*command, *NO_AGENT]
        return start_process(command, process_type, **options)

    def start_on_any_port(*arguments: Any, **options: Any) -> Any:
        """Another Ray on this machine may have the agent's usual port."""
        options["dashboard_agent_listen_port"] = 0
        return start_raylet(*arguments, **options)

    services.start_ray_process = start_smaller  # type: ignore[assignment]
    services.start_raylet = start_on_any_port


def start_hook(parameters: Any, head: bool) -> None:
    """The SLURM script's RAY_START_HOOK. No flag keeps `ray start` from serving ray:// on a fixed port."""
    omit_idle_services(jobs_api=False)
    parameters.ray_client_server_port = None


def resolve_address(address: str) -> str:
    """The HOST:PORT that `ray.init` would join. ConnectionError if `auto` finds none."""
    from ray._private import services

    return str(services.get_ray_address_from_environment(address, None)) if address == "auto" else address


def runs_a_node() -> bool:
    """Whether this machine has a Ray node. Without one, `ray.init` waits a minute before it fails."""
    from ray._private import services

    return bool(services.find_node_ids())


def leave_nothing_on_the_cluster(folder: Path) -> None:
    """Keep Tune's files in our folder, not the node's, and its registry in this process, not on the head."""
    from ray.train._internal import storage
    from ray.tune import registry

    storage._get_ray_train_session_dir = lambda: str(folder)
    registry._internal_kv_initialized = lambda: False


def survive_any_actor_failure() -> None:
    """Make Tune treat every error of Ray's own as the death of the one actor that it concerns.

    It knows only two kinds, so a worker killed by Ray's memory monitor would end the whole run.
    """
    from ray.air.execution._internal import RayActorManager
    from ray.exceptions import RayActorError, RayTaskError

    handle = RayActorManager._actor_task_failed

    def handle_any(self: RayActorManager, tracked_actor_task: Any, exception: Exception) -> None:
        if not isinstance(exception, RayActorError | RayTaskError):
            # The first line only: the monitor goes on to list the command lines of other programs.
            exception = RayActorError(error_msg=str(exception).strip().partition("\n")[0])
        handle(self, tracked_actor_task, exception)

    RayActorManager._actor_task_failed = handle_any  # type: ignore[method-assign]


def keep_the_loop_turning() -> None:
    """With no trial, Tune waits ten minutes for one, and meanwhile frees nothing that its last actor held.

    Its warning about resources, which nobody would read, then looks for a first trial and finds none.
    """
    from ray.tune.execution.insufficient_resources_manager import _InsufficientResourcesManager
    from ray.tune.execution.tune_controller import TuneController

    update = TuneController._update_trial_queue
    TuneController._update_trial_queue = lambda self, blocking: update(self)  # type: ignore[method-assign, assignment, misc]
    _InsufficientResourcesManager.on_no_available_trials = lambda self, all_trials: None  # type: ignore[method-assign]


def forget_ended_trials(wrapper: Any) -> None:
    """Tune keeps each trial with its last result, weights and all, and walks the list at every step."""
    controller = wrapper._tune_controller
    ended = controller._stopped_trials
    controller._trials[:] = [trial for trial in controller._trials if trial not in ended]
    controller._trials_to_cache -= ended
    ended.clear()


def keep_freed_actors(wrapper: Any, trial: Any, more: int) -> None:
    """Change how many actors like this trial's Tune keeps for trials to come.

    By itself it keeps one, which holds a place that another sweep could use, but none if it awaits others.
    """
    cache = wrapper._tune_controller._actor_cache
    cache._may_keep_one = False
    cache.increase_max(trial.placement_group_factory, more)


def actor(trial: Any) -> Any:
    """Tune itself tells a running trial nothing but to go on or to stop."""
    return trial.temporary_state.ray_actor


def share_one_folder(trial: Any) -> None:
    """Tune makes new folders for each trial. Ours write no files."""
    trial.relative_logdir = trial.storage.trial_dir_name = "trial"


def pop_error(trial: Any) -> str:
    """Why the trial's actor died. `Trial.get_error` sees only what a checkpoint has copied to storage."""
    path = Path(trial.error_file)
    _heading, _, report = path.read_text().partition("\n")
    path.unlink()
    return report
