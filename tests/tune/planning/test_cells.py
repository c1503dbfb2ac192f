"""Precedence, dropping, merging, overrides and the limit on trials."""

import itertools
import random

import pytest

from seqml.errors import InputError
from seqml.protocols.resolving import resolve_cell
from tune.planning.cells import expand
from tune.spec.sweep_file import open_sweep

DOMAINS = {"protocol": "domains"}
BLOCKS = {"trial": DOMAINS, "grid": {"method": ["sequential", "block-lr"], "method.blocks": [2, 4, 8]}}


def cells(sweep, *overrides):
    return expand(open_sweep(sweep, overrides))[0]


def values(sweep, *keys, overrides=()):
    return [tuple(map(cell.config.flat().get, keys)) for cell in cells(sweep, *overrides)]


def test_a_method_is_not_multiplied_by_options_that_it_lacks():
    expected = [("sequential", None), ("block-lr", 2), ("block-lr", 4), ("block-lr", 8)]
    assert values(BLOCKS, "method", "method.blocks") == expected
    nested = {"trial": DOMAINS, "grid": {"method": {"name": ["sequential", "block-lr"], "blocks": [2, 4, 8]}}}
    assert values(nested, "method", "method.blocks") == expected


def test_later_wins():
    sweep = {
        "trial": {"shots": 1, "ways": 2, "queries": 1, "steps": 1},
        "grid": {"ways": [3], "queries": [2, 9], "steps": [2]},
        "variants": {"v": {"queries": 3, "steps": 3, "grid": {"steps": [4, 5]}}},
    }
    assert values(sweep, "shots", "ways", "queries", "steps") == [(1, 3, 3, 4), (1, 3, 3, 5)]


def test_a_methods_options_merge_by_key():
    sweep = {
        "trial": DOMAINS | {"method": {"name": "block-lr", "blocks": 2, "memory_tasks": 3}},
        "grid": {"method": ["sequential", {"name": "block-lr", "blocks": 8}]},
    }
    assert values(sweep, "method.blocks", "method.memory_tasks") == [(None, None), (8, 3)]


def test_a_variant_may_multiply_the_value_beneath_it():
    variants = {"half": {"steps": {"times": 0.5}, "lr": {"times": 3}}}
    assert values({"variants": variants}, "steps", "lr") == [(5000, 0.003)]
    assert values({"variants": variants}, "steps", overrides=["trial.steps=50"]) == [(25,)]
    assert values({"variants": variants, "grid": {"steps": [1, 8]}}, "steps") == [(1,), (4,)]
    assert values({"variants": variants}, "steps", overrides=["variants.half.grid.steps=6"]) == [(6,)]


def test_equal_cells_merge_across_variants():
    sweep = {"grid": {"init": ["random", "meta"]}, "variants": {"a": {"length": 1}, "b": {"length": 5}}}
    assert [cell.variants for cell in cells(sweep)] == [["a", "b"], ["a"], ["b"]]


def test_cells_equal_those_of_the_plain_product():
    axes = {
        "protocol": ["tasks", "domains"],
        "init": ["random", "meta"],
        "method": ["sequential", "block-lr"],
        "method.blocks": [2, 4],
        "length": [1, 2],
        "lr": [0.1, 0.2],
        "inner_steps": [1, 2],
        "heads": ["shared", "per_domain"],
    }
    rng = random.Random(0)
    for _ in range(10):
        keys = rng.sample(list(axes), len(axes))
        grid = {key: rng.sample(axes[key], 2) for key in keys}
        own = {key: axes[key] for key in rng.sample(keys, 2)}
        plain = {
            resolve_cell(dict(zip(keys, row, strict=True)))[0] for row in itertools.product(*grid.values())
        }
        found = [cell.config for cell in cells({"grid": grid, "variants": {"v": {"grid": own}}})]
        assert len(found) == len(plain)
        assert set(found) == plain


def orders(domains, **sample):
    sweep = {"trial": DOMAINS, "grid": {"domains": {"permutations": list(domains), **sample}}}
    return ["".join(cell.config.datasets) for cell in cells(sweep)]


def test_permutations():
    assert sorted(orders("abc")) == sorted(map("".join, itertools.permutations("abc")))


def test_a_sample_of_orders_is_fixed_and_grows_at_its_end():
    assert orders("abcde", sample=4) == ["abcde", "dceba", "cadeb", "cbeda"]
    assert orders("abcde", sample=9)[:4] == orders("abcde", sample=4)
    assert len(orders("abcdefghijklmnopqrst", sample=3)) == 3


def test_orders_of_any_length_and_with_domains_that_come_back():
    assert sorted(orders("aabb")) == sorted({"".join(each) for each in itertools.permutations("aabb")})
    long = orders("abcdefghij" * 10, sample=3)
    assert long[0] == "abcdefghij" * 10 and len({*long}) == 3
    assert len({"".join(sorted(each)) for each in long}) == 1


@pytest.mark.parametrize(
    "sweep",
    [
        {"seeds": 10**12},
        {"grid": {"steps": [1, 2]}, "seeds": 50_001},
        {"grid": {key: list(range(2, 1000)) for key in ("steps", "ways", "shots", "queries", "filters")}},
        {"trial": DOMAINS, "grid": {"domains": {"permutations": list("abcdefghijklmnopqrst")}}},
        {"trial": DOMAINS, "grid": {"domains": {"permutations": [{"name": "a", "slices": 1000}]}}},
        {"variants": {f"v{n}": {"grid": {"steps": [1, 2]}} for n in range(101)}, "seeds": 500},
    ],
)
def test_too_many_trials(sweep):
    with pytest.raises(InputError, match="limit is 100,000"):
        cells(sweep)


def test_the_limit_ignores_axes_that_do_not_apply():
    grid = {"protocol": ["tasks", "domains"], "length": range(1, 51), "eval_tasks": range(1, 51)}
    assert len(cells({"grid": grid, "seeds": 1000})) == 100


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({"trial": {"step": 5}}, "trial: step: unknown key.*'steps'"),
        ({"trial": {"protocl": "domains", "heads": "shared"}}, "protocl.*'protocol'"),
        ({"trial": {"depht": 2, "image_size": 8}}, "depht.*'depth'"),
        (BLOCKS | {"variants": {"v": {"method.blokcs": 2}}}, "variants.v: method.blokcs.*'method.blocks'"),
        ({"trial": DOMAINS, "grid": {"length": [1, 2]}}, "length: applies to no trial"),
        ({"grid": {"steps": [1, "many"]}}, "(?s)steps.*In the cell: steps=many"),
        ({"grid": {"seed": [1, 2]}}, "seeds"),
        ({"variants": {"v": {"step": {"times": 2}}}}, "variants.v: step: unknown key.*'steps'"),
        ({"variants": {"v": {"steps": {"times": 0}}}}, "variants.v.steps.times: should be greater than 0"),
        ({"variants": {"v": {"dataset": {"times": 2}}}}, "dataset: is not a number"),
        ({"grid": {"image_size": [28, 8]}}, "too small for depth"),
        (BLOCKS | {"variants": {"odd": {"filters": 12}}}, "(?s)blocks.*odd method=block-lr method.blocks=8"),
        ({"trial": DOMAINS, "grid": {"method": [{"blocks": 2}], "method.blocks": [4]}}, "both set"),
        (BLOCKS | {"baseline": {"metod": "sequential"}}, "baseline.*Did you mean 'method'"),
        (BLOCKS | {"baseline": {"method": "sequential", "method.blocks": 2}}, "baseline: no cell has"),
        (BLOCKS | {"baseline": {"variant": "none"}}, "baseline: no cell has variant=none"),
    ],
)
def test_a_bad_cell_is_named(sweep, message):
    with pytest.raises(InputError, match=message):
        cells(sweep)


def test_overrides():
    keys = ("method.blocks", "lr")
    assert values(BLOCKS, *keys, overrides=["grid.method.blocks=[2,4]", "trial.lr=1e-4"]) == [
        (None, 1e-4),
        (2, 1e-4),
        (4, 1e-4),
    ]
    nested = {"trial": DOMAINS | {"method": {"name": "block-lr", "blocks": 2, "memory_tasks": 3}}}
    for override in ("trial.method.blocks=8", "trial.method={blocks: 8}"):
        assert values(nested, "method.blocks", "method.memory_tasks", overrides=[override]) == [(8, 3)]
    assert list(open_sweep({"seeds": [5, 6]}, ["seeds=1"]).seeds) == [0]
    assert open_sweep({}, ["resources.gpus=0.25", "name=007"]).document == {
        "name": "007",
        "resources": {"gpus": 0.25},
    }


def test_overrides_reach_into_variants_and_permutations():
    sweep = {"variants": {"v0": {}, "v0.5": {"grid": {"length": [1]}}}}
    overrides = ["variants.v0.5.grid.length=[2, 3]", "variants.v0.shots=1", "variants.new={ways: 2}"]
    assert values(sweep, "length", "shots", "ways", overrides=overrides) == [
        (10, 1, 5),
        (2, 10, 5),
        (3, 10, 5),
        (10, 10, 2),
    ]
    permuted = {"trial": DOMAINS, "grid": {"domains": {"permutations": list("abcd")}}}
    assert len(cells(permuted, "grid.domains.sample=2")) == 2


def test_null_removes():
    assert len(cells(BLOCKS, "grid.method=[sequential]", "grid.method.blocks=null")) == 1
    assert len(cells({"variants": {"a": {"shots": 1}, "b": {}}}, "variants.a=null")) == 1


def test_an_override_may_restate_the_files_value():
    assert values({"trial": {"steps": 5}}, "steps", overrides=["trial.steps=5"]) == [(5,)]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (
            ["trial.method.blocks=8"],
            "trial.method.blocks changes no cell: grid.method.blocks takes its place",
        ),
        (["trial.method=block-lr"], "trial.method changes no cell: grid.method takes"),
        (["trial.length=3"], "length: applies to no trial"),
        (["trial.stps=3"], "'steps'"),
        (["stps=3"], "Did you mean 'steps'"),
        (["trial.steps"], "Expected KEY=VALUE"),
        (["trial.steps="], "Expected KEY=VALUE"),
        (["trial.steps=1", "trial.steps=2"], "twice"),
        (["grid.lr=[1,"], "The value of grid.lr"),
        (["grid.lr=null"], "does not set it"),
        (["variants.v.shots=1"], "no variant 'v'"),
        (["seeds=2", "seeds.x=1"], "seeds has no keys"),
    ],
)
def test_a_bad_override(overrides, message):
    with pytest.raises(InputError, match=message):
        cells(BLOCKS, *overrides)


def test_an_override_that_applies_only_to_other_variants_changes_no_cell():
    sweep = {"variants": {"a": {"init": "random"}, "b": {"length": 2}}}
    with pytest.raises(InputError, match=r"variants\.a\.length changes no cell"):
        cells(sweep, "variants.a.length=3")
