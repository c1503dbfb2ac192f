"""A setting whose value is a mapping."""

import pytest

import tune
from tests.tune.sweeps import sweep_of
from tune.execution.estimate.pilots import shapes_of
from tune.execution.pending import Pending
from tune.planning.plan import make_plan
from tune.records.errors import SweepError
from tune.spec.sweep_file import open_sweep
from tune.storage.store import Store

ONE = "{synthetic-shapes: 9}"
BOTH = "{synthetic-colours: 3, synthetic-shapes: 5}"


def plan(*overrides):
    return make_plan(open_sweep(sweep_of(), overrides), None)


def test_a_grid_lists_mappings_a_variant_replaces_them_and_tables_spell_each_one_way(out, runner):
    grid = "grid.domain_steps=[{}, {synthetic-shapes: 5, synthetic-colours: 3}]"
    found = tune.sweep(sweep_of(), overrides=[grid, f"variants={{a: {{}}, b: {{domain_steps: {ONE}}}}}"])
    assert sorted(job.config.lengths for job in runner.jobs) == [[2, 2], [5, 3], [9, 2]]
    assert found.summary["domain_steps"].tolist() == ["{}", BOTH, ONE]


def test_an_estimate_does_not_scale_unequal_domains_by_steps(out):
    pending = Pending(plan(f"domain_steps={{}},{ONE}", "steps=2,4"), Store(out), None)
    assert sorted(len(shape.jobs) for shape in shapes_of(pending)) == [1, 1, 2]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["domain_steps../cub.npz=20"], "give the whole mapping"),
        ([f"grid.domain_steps={ONE}"], "needs a list of values, such as"),
        ([f"search.space.domain_steps=[{ONE}]"], "cannot be searched"),
        (
            [f"domain_steps={ONE}", "search={halving: {min_steps: 1}, space: {lr: [1, 2]}}"],
            "halving shortens `steps` alone",
        ),
    ],
)
def test_refusals(overrides, message):
    with pytest.raises(SweepError, match=message):
        plan(*overrides)
