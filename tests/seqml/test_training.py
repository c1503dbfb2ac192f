"""Augmentation, schedules and weight decay, and that every method obeys them."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance

from seqml.data import augment
from seqml.errors import InputError
from seqml.optim import rate_factor
from seqml.plugins.registry import BUILT_IN
from tests import tiny
from tests.golden.figures import QUICK
from tests.tiny import close

IMAGES = torch.from_numpy(np.random.default_rng(0).random((40, 3, 16, 16)))


def drawn(change, images=IMAGES):
    """The changed images, and the numbers that were drawn for them."""
    numbers = []
    changed = change(
        images, lambda make: numbers.append(make(np.random.default_rng(1))) or torch.tensor(numbers[0])
    )
    return changed, numbers[0]


def test_crop_is_a_window_of_the_padded_image():
    changed, shifts = drawn(augment.crop)
    padded = np.pad(IMAGES, [(0, 0), (0, 0), (2, 2), (2, 2)], "edge")
    for image, whole, y, x in zip(changed, padded, *shifts[..., 0] + 2, strict=True):
        close(image, whole[:, y : y + 16, x : x + 16])
    assert {*shifts.flat} == {-2, -1, 0, 1, 2}


def test_flip_mirrors_some_images_and_leaves_the_rest():
    changed, chosen = drawn(augment.flip)
    close(changed, np.where(chosen, IMAGES.numpy()[..., ::-1], IMAGES))
    assert 10 < chosen.sum() < 30


def test_jitter_is_pillows_to_within_its_rounding():
    pixels = (255 * IMAGES[:5]).byte()
    changed, factors = drawn(augment.jitter, pixels.double() / 255)
    for image, own, three in zip(changed, pixels, factors.reshape(3, -1).T, strict=True):
        picture = Image.fromarray(own.movedim(0, 2).numpy())
        for kind, factor in zip(
            (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color), three, strict=True
        ):
            picture = kind(picture).enhance(factor)
        close(image.movedim(0, 2), np.array(picture) / 255, 5 / 255)


def test_training_and_remembered_episodes_are_augmented_and_evaluation_is_not():
    plain, flipped = (tiny.domains("er", augment=names) for names in ([], ["flip"]))
    assert plain.accuracy("test", 0) == flipped.accuracy("test", 0)
    for take in (lambda run: run.method.sample(), lambda run: run.method.memory.of_domain(0, 2)):
        one, other = (
            torch.cat([batch.support, batch.query], 1).flatten(0, 1) for batch in map(take, (plain, flipped))
        )
        same, mirrored = ((one == x).flatten(1).all(1) for x in (other, other.flip(3)))
        assert (same ^ mirrored).all() and same.any() and mirrored.any()


def test_all_methods_see_the_same_augmented_episodes():
    runs = [
        tiny.reach(tiny.domains(name, QUICK.get(name, {}), augment="crop"), 2)
        for name in ("sequential", "er", "ewc")
    ]
    first, *others = (run.method.sample().query for run in runs)
    assert all(first.equal(other) for other in others)


@pytest.mark.parametrize(
    ("name", "oracle"),
    [
        ("cosine", lambda sgd: torch.optim.lr_scheduler.CosineAnnealingLR(sgd, 8)),
        ("step", lambda sgd: torch.optim.lr_scheduler.MultiStepLR(sgd, [4, 6], 0.1)),
    ],
)
def test_a_schedule_is_torchs(name, oracle):
    scheduler = oracle(sgd := torch.optim.SGD([torch.ones(1)], 1))
    for step in range(8):
        assert rate_factor(name, step, 8) == pytest.approx(scheduler.get_last_lr()[0])
        sgd.step()
        scheduler.step()


METHODS = [
    *({"name": name, **QUICK.get(name, {})} for name in BUILT_IN["method"] if name != "untrained"),
    {"name": "mer", "optimizer": "sgd", "rounds": 1},
]


@pytest.mark.parametrize("settings", [*(tiny.DOMAINS | {"method": own} for own in METHODS), tiny.TASKS])
def test_every_method_obeys_the_schedule_and_the_decay(monkeypatch, settings):
    def weights(steps, **further):
        run = tiny.begin(settings | further)
        for _ in range(steps):
            run.advance()
        vectors = [run.network.trunk, *tiny.heads(run.network)] if "domains" in settings else [run.phi]
        return torch.cat(vectors).detach()

    # A decay that outweighs every gradient makes each step one towards zero.
    start, decayed = weights(0), weights(1, weight_decay=1e3, lr=1e-5)
    large = (start.abs() > 0.1) & (decayed != start)
    assert large.sum() > 100 and (decayed.abs() < start.abs())[large].all()
    for module in ("methods.base", "protocols.tasks.loop"):
        monkeypatch.setattr(f"seqml.{module}.rate_factor", lambda *_: 0.0)
    assert weights(1, schedule="step").equal(start)


def test_the_schedule_starts_anew_in_each_domain():
    run = tiny.domains(schedule="cosine")
    assert [tiny.reach(run, *place).method.schedule() for place in ((0, 2), (1, 0))] == [
        pytest.approx(0.25),
        1,
    ]


def test_a_method_with_its_own_optimiser_cannot_ignore_them_silently(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = """
        class Mine(seqml.Method):
            def update_trunk(self, gradient): self.trunk.detach().sub_(0.1 * gradient)
        class Renaming(seqml.Method):
            def update_trunk(self, g): self.trunk.detach().sub_(0.1 * self.direction("shared", g))
        class Still(seqml.Method):
            def update_trunk(self, gradient): ...
        class Obedient(Mine):
            def step(self): return self.schedule() * super().step()
    """
    settings = tiny.own_method(tmp_path, text) | {"schedule": "cosine"}
    for further in ({}, {"method": "mine:Renaming", "weight_decay": 0.1}):
        with pytest.raises(InputError, match="`schedule` and `weight_decay` have not applied"):
            tiny.result(settings | further)
    for name in ("Obedient", "Renaming", "Still"):
        assert tiny.result(settings | {"method": f"mine:{name}"}).status == "done"
