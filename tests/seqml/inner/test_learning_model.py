"""A loaded model goes on learning."""

import copy
import io
from functools import cache

import numpy as np
import pytest
import torch

from seqml.errors import InputError
from tests import tiny
from tests.tiny import GROWING, close, inner

TRIALS = {
    "prototypes": inner("prototypes", **GROWING),
    "gemcl": inner("gemcl", **GROWING),
    "sgd": inner({"name": "sgd", "batch": 1, "replay": 2}, **GROWING),
    "shared": tiny.TASKS,
    "shared ridge": inner("ridge"),
}
IMAGES = tiny.dataset("grey", 9).splits["test"].images.reshape(7, 8, 9, 9)
QUERY = IMAGES[:, 7]


@cache
def trained(trial, seed):
    return tiny.result(TRIALS[trial] | {"eval_runs": 1, "eval_length": 1, "meta_batch": 1}, seed)


def loaded(trial, seed=0):
    return tiny.model(TRIALS[trial], trained(trial, seed))


def test_new_and_known_labels_of_text_give_the_nearest_mean_of_all_their_images():
    model = loaded("prototypes")
    assert not len(model.classes)
    model.learn(IMAGES[0, :2], ["owl", "owl"])
    model.learn(IMAGES[[1, 0, 2], 2], ["wren", "owl", "crow"])
    model.learn([IMAGES[1, 3]], ["wren"])
    means = [model.embed(images).mean(0) for images in (IMAGES[2, 2:3], IMAGES[0, :3], IMAGES[1, 2:4])]
    distances = torch.cdist(model.embed(QUERY), torch.stack(means)).square()
    assert model.classes.tolist() == ["crow", "owl", "wren"]
    close(model.logits(QUERY), -distances, 1e-4)
    assert model.predict(query=QUERY).tolist() == model.classes[distances.argmin(1)].tolist()


def test_a_support_set_starts_afresh_and_leaves_what_was_learned():
    model, fresh, support = loaded("gemcl"), loaded("gemcl"), IMAGES[4:, 0]
    model.learn(IMAGES[:2, 0], torch.tensor([70, -3]))
    before = model.logits(QUERY)
    assert model.logits(support, [5, 1, 3], QUERY).equal(fresh.logits(support, [5, 1, 3], QUERY))
    assert model.logits(QUERY).equal(before) and model.classes.tolist() == [-3, 70]
    with torch.inference_mode():
        fresh.learn(support, [5, 1, 3])
    close(fresh.logits(QUERY), model.logits(support, [5, 1, 3], QUERY), 1e-4)


@pytest.mark.parametrize("trial", TRIALS)
def test_a_saved_state_dict_goes_on_learning_in_another_trials_model(trial):
    model, other, file = loaded(trial), loaded(trial, 1), io.BytesIO()
    unlearned = copy.deepcopy(model.state_dict())
    model.learn(IMAGES[:3, 0], [*"cab"])
    torch.save(model.state_dict(), file)
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    models = [model, other, copy.deepcopy(model)]
    for each in models:
        each.learn(IMAGES[3:5, 0], [*("ab" if trial == "shared" else "ad")])
    assert all(each.logits(QUERY).equal(model.logits(QUERY)) for each in models)
    assert model.predict(QUERY[:1])[0] in other.classes
    other.load_state_dict(unlearned)
    assert not len(other.classes)


def test_its_episodes_under_growing_labels_give_the_trials_accuracy(monkeypatch):
    monkeypatch.setattr("seqml.data.load", lambda name, size, data: tiny.dataset(name, size))
    result = tiny.result(TRIALS["gemcl"])
    model = tiny.model(TRIALS["gemcl"], result)
    accuracy = np.mean([model.predict(*episode) == right for *episode, right in model.episodes()])
    assert 100 * accuracy == pytest.approx(result.metrics["acc"])


@pytest.mark.parametrize(
    ("trial", "mistake", "message"),
    [
        ("gemcl", lambda model: model.learn(QUERY, [1, 2]), "the 7 images need a label each; got 2"),
        ("gemcl", lambda model: model.learn(QUERY[:1], ["a"]), "all text or all numbers"),
        ("gemcl", lambda model: model.learn(QUERY[:2], [None, 1]), "all text or all numbers"),
        ("gemcl", lambda model: model.learn([], []), "one image or more"),
        ("gemcl", lambda model: model.predict(), "Give support images, labels and queries, or"),
        (
            "gemcl",
            lambda model: model.predict(QUERY, range(7)),
            "Give support images, labels and queries, or",
        ),
        ("gemcl", lambda model: model.predict(QUERY, query=QUERY), "Give support images, labels and queries"),
        ("gemcl", lambda _: loaded("gemcl").predict(QUERY), r"call learn\(\)"),
        ("shared", lambda model: model.learn(QUERY[:2], [0, 3]), "share this model's 3 ways; got 4"),
        ("shared", lambda _: loaded("shared").learn(QUERY[:2], [0, 1]), "share this model's 3 ways; got 2"),
        ("shared ridge", lambda model: model.learn(QUERY[:2], [3, 3]), "needs several classes at a time"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(trial, mistake, message):
    model = loaded(trial)
    model.learn(IMAGES[:3, 0], [0, 1, 2])
    before = model.logits(QUERY)
    with pytest.raises(InputError, match=message):
        mistake(model)
    assert model.logits(QUERY).equal(before)
