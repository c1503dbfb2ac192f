"""The server on somebody's cluster, and in a private network."""

import json
import subprocess

import pytest

from tests.tune.cluster import cluster_with_head
from tests.tune.lab import Lab, once_each
from tests.tune.processes import SEQML, assert_only_loopback, tracer
from tests.tune.service.serving import TOKEN, serving
from tests.tune.sweeps import sweep_of

pytestmark = [pytest.mark.ray, pytest.mark.slow]


def test_on_a_cluster_a_sweep_outlives_the_server_and_the_next_one_adopts_it(tmp_path):
    lab = Lab(tmp_path)
    with cluster_with_head(STEERING=str(lab.steering)) as cluster:
        lab.environment |= cluster.membership
        lab.hold(0)
        with serving(lab, f"--address={cluster.address}") as server:
            server.client.submit(lab.write(seeds=2))
            lab.held(server, 1)
            controller = server.client.status("s").controller.pid
        with serving(lab, f"--address={cluster.address}") as server:
            assert server.client.status("s").controller.pid == controller
            lab.hold()
            assert server.client.wait("s", timeout=200).counts.done == 2
            assert server.client.logs("s").count("Started") == 1
    assert lab.steps() == once_each([0, 1])


def test_no_call_names_an_address_beyond_loopback(tmp_path):
    if not (prefix := tracer(tmp_path / "trace")):
        pytest.skip("needs strace and a private network")
    lab = Lab(tmp_path)
    (tmp_path / "s.yaml").write_text(json.dumps(sweep_of()))
    script = """
        "$@" serve > log & trap "kill $!" EXIT
        until grep -q token log; do kill -0 $! || exit; sleep 0.2; done
        timeout 200 "$@" submit s.yaml --wait
    """
    command = [*prefix, "sh", "-c", script, "sh", *SEQML]
    environment = lab.environment | {"SEQML_TOKEN": TOKEN}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
    assert "Ended: 1 done" in done.stderr, done.stderr
    assert_only_loopback(tmp_path / "trace")
