"""`tune.trainable` in a user's own Tuner."""

import csv
import json
import math
import os
import subprocess
import sys
from pathlib import Path

import pytest

import seqml
from tests.tune.cluster import cluster_with_head
from tests.tune.sweeps import DOMAINS

THREE = DOMAINS | {"domains": ["synthetic-shapes", "synthetic-colours", "synthetic-glyphs"]}
OWN = """
import random, seqml, torch
from seqml.methods.sequential import Sequential

class Noisy(Sequential):
    def loss(self, batch):
        return super().loss(batch) * (random.random() + torch.rand(()))

class Guess(seqml.Protocol):
    lower_is_better = ("error",)
    def steps(self): return 1
    def step(self): return 0
    def score(self, split): return {"error": random.random()}
"""
SCRIPT = """
import json, sys
import ray, tune
from ray.tune.schedulers import ASHAScheduler

ray.init(sys.argv[1])

def fit(space, **options):
    tuner = ray.tune.Tuner(
        tune.trainable(),
        param_space=space,
        tune_config=ray.tune.TuneConfig(**options),
        run_config=ray.tune.RunConfig(storage_path=sys.argv[2], verbose=0),
    )
    return tuner.fit()

space = json.loads(sys.argv[3])
asha = fit(space, scheduler=ASHAScheduler(), metric="val_acc_so_far", mode="max", max_concurrent_trials=1)
results = [*asha, asha.get_best_result("val_acc", "max"), *fit({"protocol": "own:Guess", "seed": 3})]
json.dump([result.path for result in results], open("paths.json", "w"))
"""


def validation(metrics):
    return {name: value for name, value in metrics.items() if name.startswith("val_") and value is not None}


def test_the_figures_so_far_are_those_of_a_trial_on_the_domains_so_far():
    seen = []
    result = seqml.train(THREE, validated=seen.append)
    shorter = [seqml.train(THREE | {"domains": THREE["domains"][:n]}).metrics for n in (1, 2)]
    assert list(map(validation, seen)) == list(map(validation, shorter))
    assert seen[0].keys() == seen[1].keys() == validation(result.metrics).keys()
    seen.clear()
    seqml.train(THREE | {"score_every": 2, "forward": True}, validated=seen.append)
    assert [figures["val_acc"] for figures in seen] == [shorter[1]["val_acc"]]


def reports(folder):
    return [json.loads(line) for line in Path(folder, "result.json").read_text().splitlines()]


@pytest.mark.ray
@pytest.mark.slow
def test_a_tuner_runs_trials_and_its_scheduler_stops_the_worse(out):
    Path("own.py").write_text(OWN)
    settings, seen = THREE | {"method": "own:Noisy"}, {0: [], 1: []}
    results = {seed: seqml.train(settings | {"seed": seed}, validated=seen[seed].append) for seed in seen}
    better, worse = sorted(seen, key=lambda seed: -seen[seed][0]["val_acc"])
    space = settings | {"seed": {"grid_search": [better, worse]}}
    with cluster_with_head() as cluster:
        command = [sys.executable, "-c", SCRIPT, cluster.address, out, json.dumps(space)]
        run = subprocess.run(command, env=os.environ | cluster.membership, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-3000:]

    whole, stopped, best, own = json.loads(Path("paths.json").read_text())
    metrics, (*early, last) = results[better].metrics, reports(whole)
    assert [report["val_acc_so_far"] for report in early] == [figures["val_acc"] for figures in seen[better]]
    assert all(math.isnan(report[name]) for report in early for name in ("val_acc", "test_acc"))
    assert validation(metrics).items() <= last.items()
    assert last["test_acc"] == metrics["acc"] and "acc" not in last
    *_, row = csv.DictReader(Path(whole, "progress.csv").read_text().splitlines())
    assert float(row["test_acc"]) == metrics["acc"]

    assert [report["val_acc_so_far"] for report in reports(stopped)] == [seen[worse][0]["val_acc"]]
    assert best == whole

    [report], metrics = reports(own), seqml.train({"protocol": "own:Guess", "seed": 3}).metrics
    assert (report["val_error"], report["test_error"]) == (metrics["val_error"], metrics["error"])
