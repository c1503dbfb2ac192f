"""Ray's memory monitor kills workers. It reads a control group that the test writes, so no memory is used."""

import psutil
import pytest

from tests.tune.lab import Lab, once_each
from tests.tune.processes import alive, can_cover, covering, eventually
from tune.execution.ray.retries import ATTEMPTS
from tune.storage import files

pytestmark = [pytest.mark.ray, pytest.mark.skipif(not can_cover(), reason="needs a private mount namespace")]

LIMIT = 2 * 2**30


@pytest.mark.slow
def test_a_trial_that_fills_the_memory_fails_alone_although_its_neighbour_was_killed_too(tmp_path):
    lab, group = Lab(tmp_path), tmp_path / "cgroup"
    lab.write(seeds=2)
    group.mkdir()
    (group / "memory.max").write_text(f"{LIMIT}\n")

    def use(amount):
        files.write(
            group / "memory.stat", f"anon {amount}\nshmem 0\ninactive_file 0\nactive_file 0\n".encode()
        )
        files.write(group / "memory.current", f"{amount}\n".encode())

    def fill_until_they_die(process, count, then_hold):
        workers = [psutil.Process(step["pid"]) for step in lab.held(process, count).values()]
        use(2 * LIMIT)
        eventually(lambda: not alive(workers))
        use(0)
        lab.hold(*then_hold)

    use(0)
    lab.hold(0, 1)
    with lab.sweep(prefix=covering("/sys/fs/cgroup", group)) as process:
        fill_until_they_die(process, 2, then_hold=(0, 1))
        fill_until_they_die(process, 2, then_hold=(0,))
        fill_until_they_die(process, 1, then_hold=())
        assert process.wait(300) == 1
    trials = lab.tables().trials
    assert trials["status"].tolist() == ["failed", "done"], process.said()
    assert trials["error"][0] == f"its worker died {ATTEMPTS} times: the machine ran out of memory"
    assert process.said().count("It will run alone") == 2

    assert lab.sweep_here().summary["complete"].all()
    assert lab.steps() == once_each(range(2))
