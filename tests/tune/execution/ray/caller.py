"""Programs that call the runner, for tests that need a whole process. The first argument names one."""

import sys

from seqml.errors import InputError
from tests.tune.execution.ray import probes
from tests.tune.execution.ray.probes import ScriptedQueue, probe
from tune.execution.ray import internals, run
from tune.records.jobs import Resources


def noisy_trials():
    queue = ScriptedQueue(probe("shout", probes.shout), probe("fail", probes.fail, ValueError("no")))
    run(queue, Resources())
    assert [queue.results[name].status for name in ("shout", "fail")] == ["done", "failed"]
    assert "ray" not in sys.modules


def beside_an_own_ray(folder):
    import ray

    internals.omit_idle_services(jobs_api=False)
    ray.init(address="local", num_cpus=0, include_dashboard=False, _temp_dir=folder)
    try:
        kept = ray.put("kept")
        try:
            run(ScriptedQueue(probe("look", probes.look)), Resources(gpus=1))
        except InputError as error:
            print(error)
        print(ray.get(kept), [node["Alive"] for node in ray.nodes()])
    finally:
        ray.shutdown(wait_for_processes=True)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
