"""`make kuberay`: the shipped RayJob against KubeRay's schema, and as the commands that 1.7 makes of it.

No Kubernetes and no operator runs here. The commands follow the operator's common/pod.go and common/job.go.
"""

import os
import secrets
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import httpx
import jsonschema
import pytest
from ruamel.yaml import YAML

from tests.clusters.kubernetes_api import Api
from tests.clusters.network import ROUTE_LOOKUPS, Host
from tests.tune.lab import Lab, once_each
from tests.tune.processes import eventually
from tune import presets

JOB = YAML(typ="safe").load(presets.job_file("kuberay"))
CLUSTER = JOB["spec"]["rayClusterSpec"]
SERVICE = "seqml-head-svc.default.svc.cluster.local"
PODS = {"head": 11, "worker": 12, "submitter": 13}
STARTS = 5


def closed(schema):
    """Refuses unknown fields, as kubectl does."""
    if not isinstance(schema, dict):
        return schema
    schema = {key: closed(value) for key, value in schema.items()}
    return {"additionalProperties": False} | schema if "properties" in schema else schema


def test_the_job_fits_the_schema():
    if not os.environ.get("KUBERAY"):
        pytest.skip("KUBERAY does not name a checkout of KubeRay")
    path = Path(os.environ["KUBERAY"], "ray-operator/config/crd/bases/ray.io_rayjobs.yaml")
    versions = {version["name"]: version for version in YAML(typ="safe").load(path)["spec"]["versions"]}
    schema = closed(versions[JOB["apiVersion"].removeprefix("ray.io/")]["schema"]["openAPIV3Schema"])
    jsonschema.validate(JOB, schema)
    with pytest.raises(jsonschema.ValidationError, match="authOption"):
        jsonschema.validate(JOB | {"spec": {"rayClusterSpec": CLUSTER | {"authOption": {}}}}, schema)


def container(group):
    return group["template"]["spec"]["containers"][0]


def ray_start(group, added):
    limits = container(group)["resources"]["limits"]
    flags = {"num-cpus": limits["cpu"], "memory": int(limits["memory"].removesuffix("Gi")) * 2**30}
    flags |= {"num-gpus": limits["nvidia.com/gpu"]} if "nvidia.com/gpu" in limits else {}
    flags |= {"block": "true", "metrics-export-port": 8080, "dashboard-agent-listen-port": 52365}
    flags |= added | group["rayStartParams"]
    words = [f"--{name}" if value == "true" else f"--{name}={value}" for name, value in flags.items()]
    return f"ulimit -n 65536; ray start {' '.join(words)}"


def answers(url):
    """Without the token, as a probe asks."""
    try:
        return httpx.get(url, trust_env=False).status_code
    except httpx.TransportError:
        return None


def comes_up(process, log):
    """Whether it has started, and has outlived its first look at its own processes."""
    eventually(lambda: process.poll() is not None or "block forever" in log.read_text(), pause=1)
    with suppress(subprocess.TimeoutExpired):
        process.wait(10)
    return process.poll() is None and "exited unexpectedly" not in log.read_text()


@pytest.fixture(scope="module")
def story(folder):
    (folder / "lab").mkdir()
    lab = Lab(folder / "lab")
    lab.write("mine", seeds=2)
    names = PODS | {SERVICE: PODS["head"]}
    head, worker, submitter = hosts = [Host(folder, name, number, names) for name, number in PODS.items()]
    api = Api(folder, "seqml", CLUSTER)
    workers = CLUSTER["workerGroupSpecs"][0]
    everywhere = api.environment | {
        "PATH": f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin",
        "PYTHONPATH": lab.environment["PYTHONPATH"],
        "PYTHONUNBUFFERED": "1",
        "STEERING": str(lab.steering),
        "RAY_AUTH_MODE": CLUSTER["authOptions"]["mode"],
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    running = []

    def start(host, name, script, variables):
        (home := host.folder / "home").mkdir(exist_ok=True)
        (home / "ray_bootstrap_config.yaml").write_text("{}")  # as in the image
        process = host.start(name, ["bash", "-c", "--", script], everywhere | {"HOME": str(home)} | variables)
        running.append(process)
        return process

    def start_node(host, group, added, address, **variables):
        name = group.get("groupName", "headgroup")
        api.add_pod(host.name, host.name, name)
        variables |= {entry["name"]: entry["value"] for entry in container(group).get("env", [])}
        variables |= {"RAY_ADDRESS": address, "RAY_CLOUD_INSTANCE_ID": host.name, "RAY_NODE_TYPE_NAME": name}
        variables |= {"RAY_CLUSTER_NAME": "seqml", "RAY_USAGE_STATS_KUBERAY_IN_USE": "1", "RAY_PORT": "6379"}
        if host is worker:
            assert start(host, "init", f"ray health-check --address {address}", variables).wait() == 0
            running.pop()
        # Ray gives up on a slow start, as on a busy machine. The operator then makes the pod again.
        for attempt in range(STARTS):
            process = start(host, f"ray-{attempt}", ray_start(group, added), variables)
            if comes_up(process, host.folder / f"ray-{attempt}.log"):
                break
            running.pop()
        else:
            pytest.fail(f"Ray did not start on the {host.name}")
        until(lambda: answers(f"http://{host.ip}:52365/api/healthz") == 200)

    def until(condition):
        def holds():
            ended = [process.args[-1] for process in running if process.poll() is not None]
            value = condition()
            assert value or not ended, ended
            return value

        eventually(holds, seconds=900, pause=1)

    added = {"head": "true", "no-monitor": "true", "dashboard-host": "0.0.0.0"}
    start_node(head, CLUSTER["headGroupSpec"], added, "127.0.0.1:6379", RAY_enable_autoscaler_v2="true")
    autoscaler = "ray kuberay-autoscaler --cluster-name seqml --cluster-namespace default"
    start(head, "autoscaler", autoscaler, {"RAY_HEAD_POD_NAME": "head", "KUBERAY_CRD_VER": "v1"})
    until(lambda: answers(f"http://{head.ip}:8265/api/gcs_healthz") == 200)
    story = SimpleNamespace(lab=lab, hosts=hosts, stranger=answers(f"http://{head.ip}:8265/api/jobs/"))

    entry = JOB["spec"]["entrypoint"].replace("/lab", str(lab.folder)).replace("gpus=1", "gpus=0")
    (lab.folder / "data").mkdir()
    at = f"--address http://{SERVICE}:8265"
    submit = f"ray job status {at} one || ray job submit {at} --no-wait --submission-id one -- {entry}"
    job = start(submitter, "job", f"set -e; {submit}; ray job logs {at} --follow one", {})
    story.idle = workers["replicas"]
    until(lambda: workers["replicas"])
    story.asked = workers["replicas"]
    start_node(worker, workers, {"address": f"{SERVICE}:6379"}, f"{SERVICE}:6379")
    until(lambda: job.poll() is not None)
    token = {"Authorization": f"Bearer {everywhere['RAY_AUTH_TOKEN']}"}
    story.job = httpx.get(f"http://{head.ip}:8265/api/jobs/one", headers=token, trust_env=False).json()
    story.code = job.returncode
    for host in hosts:
        host.close()
    return story


def test_the_sweep_makes_the_autoscaler_ask_for_a_worker_and_runs_there(story):
    assert (story.idle, story.asked) == (0, 1)
    assert (story.code, story.job["status"]) == (0, "SUCCEEDED"), story.job
    assert {step["host"] for step in story.lab.log()} == {"worker"}
    assert story.lab.steps() == once_each(range(2))
    story.lab.assert_equal_to_an_unbroken_run("mine")


def test_the_jobs_api_needs_the_token(story):
    assert story.stranger == 401


def test_nothing_asked_a_metadata_service(story):
    assert set().union(*(host.outside_contacts() for host in story.hosts)) <= ROUTE_LOOKUPS
