import pickle
from dataclasses import replace

import pytest

from seqml.errors import InputError
from seqml.protocols.resolving import resolve, resolve_cell
from seqml.runtime.identity import trial_id
from tests import tiny

DOMAINS = {"protocol": "domains"}
BLOCKS = DOMAINS | {"method": "block-lr"}


def test_defaults_are_pinned():
    # A trial's id leaves the defaults out, so changing one would give stored results another meaning.
    common = {"ways": 5, "precision": "fp32", "filters": 64, "depth": 4, "queries": 10, "lr": 1e-3}
    common |= {"backbone": "conv", "augment": [], "schedule": "constant", "weight_decay": 0}
    common |= {"eval_ways": 5, "eval_queries": 10}
    assert resolve({}).flat() == common | {
        "protocol": "tasks", "init": "meta", "dataset": "omniglot", "shots": 10, "image_size": 28,
        "rotations": False, "inner_steps": 5, "inner_lr": 0.01, "disjoint_classes": False, "eval_length": 100,
        "eval_runs": 20, "length": 10, "objective": "both", "steps": 10_000, "meta_batch": 5,
        "eval_shots": 10, "labels": "shared", "meta_gradient": "first", "score_every": 1, "eval_lr_scale": 1,
        "inner": "sgd", "inner.adapt": "all", "inner.rates": "fixed", "inner.batch": None, "inner.ewc": 0,
        "inner.replay": 0,
    }  # fmt: skip
    options = {name: dict(resolve({"inner": name}).part_options["inner"]) for name in ("gemcl", "ridge")}
    assert options == {"gemcl": {"alpha": 100, "beta": 1000}, "ridge": {"ridge": 50, "scale": 10}}
    protonet = common | {
        "protocol": "domains", "domains": ["miniimagenet", "cifar-fs", "omniglot", "aircraft", "cub"],
        "learner": "protonet", "shots": 5, "image_size": 84, "rotations": True, "heads": "per_domain",
        "trunk_norm": "none", "bn_eval": "running", "steps": 8000, "meta_batch": 3, "eval_tasks": 750,
        "method": "sequential", "unseen": [], "forward": False, "eval_shots": 5, "score_every": 1,
    }  # fmt: skip
    protonet |= {"domain_steps": {}, "boundaries": "known", "test_domain": "known"}
    assert resolve(DOMAINS).flat() == protonet
    assert resolve(DOMAINS | {"learner": "anil"}).flat() == protonet | {
        "learner": "anil", "queries": 15, "filters": 48, "depth": 3, "bn_eval": "batch", "inner_steps": 5,
        "inner_lr": 0.01, "first_order": False, "eval_queries": 15,
    }  # fmt: skip
    assert resolve(DOMAINS | {"learner": "maml"}).flat() == protonet | {
        "learner": "maml", "bn_eval": "batch", "inner_steps": 5, "inner_lr": 0.01, "first_order": False,
    }  # fmt: skip
    rest = {key: value for key, value in protonet.items() if key not in ("filters", "depth", "trunk_norm")}
    assert resolve(DOMAINS | {"learner": "r2d2", "backbone": "resnet12"}).flat() == rest | {
        "learner": "r2d2", "learner.ridge": 50, "learner.scale": 10, "backbone": "resnet12",
        "backbone.frozen": False, "backbone.widths": [64, 160, 320, 640], "backbone.dropout": 0,
        "backbone.lora": None, "backbone.train": [],
    }  # fmt: skip


def test_defaults_that_follow_other_settings():
    options = resolve(BLOCKS | {"learner": "anil", "lr": 0.004}).options
    assert (options.hyper_lr, options.max_rate) == (5e-5, 0.008)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lenght": 5}, "lenght: unknown key. Did you mean 'length'"),
        ({"dept": 2, "image_size": 8}, "dept: unknown key. Did you mean 'depth'"),
        (BLOCKS | {"blocks": 2}, "Did you mean 'method.blocks'"),
        (BLOCKS | {"method.block": 2}, "Did you mean 'method.blocks'"),
        (DOMAINS | {"method.blocks": 2}, "method.blocks: applies to no trial.*method block-lr"),
        ({"domains": ["a"]}, "domains: applies to no trial.*protocol domains"),
        ({"init": "random", "length": 5}, "length: applies to no trial.*init meta"),
        (DOMAINS | {"options": {}}, "options: unknown key"),
        (DOMAINS | {"method": "blocklr"}, "Did you mean 'block-lr'"),
        (DOMAINS | {"method": ["sequential"]}, "method: should be a name"),
        ({"protocol": "task"}, "protocol: unknown protocol 'task'. Did you mean 'tasks'"),
        ({"steps": "many"}, "steps: should be a valid integer; got 'many'"),
        ({"steps": 2.5}, "steps: should be a valid integer"),
        ({"steps": True}, "steps: should be a number"),
        ({"steps": None}, "steps: should be a valid integer"),
        ({"lr": float("nan")}, "lr: should be a finite number"),
        ({"lr": 0}, "lr: should be greater than 0"),
        ({"ways": 1}, "ways: should be 2 or more. Tasks of one class need `labels: growing`"),
        (DOMAINS | {"ways": 1}, "ways: should be greater than or equal to 2"),
        ({"objective": "last"}, "objective: should be 'both' or 'final'"),
        (DOMAINS | {"domains": []}, "domains: "),
        (BLOCKS | {"method.blocks": 5}, r"method.blocks: 5 does not divide filters \(64\)"),
        (BLOCKS | {"method.clip": -1}, "method.clip: should be greater than 0"),
        ({"image_size": 15}, "image_size: 15 is too small for depth 4.*16 pixels"),
        (DOMAINS | {"image_size": 28}, "image_size: 28 is too small for depth 4.*32 pixels"),
        (DOMAINS | {"learner": "anil", "bn_eval": "running"}, "bn_eval: learner anil"),
        (DOMAINS | {"method": {"name": "block-lr", "blocks": 2}, "method.blocks": 4}, "given twice"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        resolve(settings)


def test_settings_as_people_type_them():
    assert resolve({"steps": 1e4, "lr": "1e-3", "rotations": "no"}) == resolve({})
    assert resolve(DOMAINS | {"domains": "cub"}).domains == ("cub",)


def test_a_cell_drops_what_does_not_apply_and_equals_its_twin():
    config, dropped = resolve_cell(DOMAINS | {"method.blocks": 8, "length": 5, "first_order": True})
    assert dropped == {"method.blocks", "length", "first_order"}
    assert {config, resolve(DOMAINS)} == {config}


@pytest.mark.parametrize(
    "settings", [{}, {"init": "random"}, BLOCKS | {"method.blocks": 8, "learner": "anil"}]
)
def test_a_config_survives_its_own_forms(settings):
    config = resolve(settings)
    assert resolve(config.flat()) == resolve(config.nested()) == pickle.loads(pickle.dumps(config)) == config


def identity(settings, seed=0, **renamed):
    config = resolve(settings)
    return trial_id(
        config, seed, {name: tiny.dataset(renamed.get(name, name), 4) for name in config.datasets}
    )


def test_an_id_is_pinned():
    assert identity(BLOCKS | {"method.blocks": 8, "lr": 0.01}) == "dff60c4f4e0750d1"


def test_an_id_ignores_spelling_and_names():
    assert identity(BLOCKS) == identity(BLOCKS | {"method.max_rate": 0.002, "steps": 8e3})
    assert identity({"dataset": "a"}) == identity({"dataset": "elsewhere"}, elsewhere="a")
    assert identity(DOMAINS | {"domains": ["a"]}) == identity(
        DOMAINS | {"domains": ["a"], "rotations": False}
    )


def test_an_id_follows_all_that_changes_a_result():
    changes = [{}, {"init": "random"}, {"rotations": True}, {"dataset": "b"}, {"length": 5}, DOMAINS, BLOCKS]
    changes += [DOMAINS | {"learner": "anil"}, DOMAINS | {"rotations": False}, BLOCKS | {"method.offset": 0}]
    changes += [DOMAINS | {"domains": order} for order in (["a", "b"], ["b", "a"])]
    assert len({identity(settings, seed) for settings in changes for seed in (0, 1)}) == 2 * len(changes)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ways": 8}, "ways is 8, but the train split of grey has only 7 classes"),
        (
            {"disjoint_classes": True},
            "needs 9 classes for length 3 .* train split of grey has only 7.*rotations",
        ),
        (
            {"disjoint_classes": True, "rotations": True, "eval_length": 10},
            "30 classes for eval_length 10 .* only 28",
        ),
    ],
)
def test_too_few_classes(change, message):
    config = resolve(tiny.TASKS | change)
    with pytest.raises(InputError, match=message):
        config.fitted(tiny.data_for(config))


def test_one_short_validation_class_is_named_with_both_counts():
    config = resolve(tiny.DOMAINS)
    data = tiny.data_for(config)
    config.fitted(data)
    short = replace(data["b"].splits["val"], counts=(8, 8, 4, 8, 8, 8, 8))
    data["b"] = replace(data["b"], splits={**data["b"].splits, "val": short})
    with pytest.raises(
        InputError, match=r"is 5 \(2 \+ 3\), but class 'val2' in the val split of b has only 4"
    ):
        config.fitted(data)
