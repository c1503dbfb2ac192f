import numpy as np
import pytest

from seqml.data import load, pending_download
from seqml.data.sources.synthetic import SYNTHETIC, synthetic_source


@pytest.mark.parametrize("name", SYNTHETIC)
def test_a_generated_domain_is_large_enough_and_repeats_no_image(name):
    glyphs = name == "synthetic-glyphs"
    assert pending_download(name, None) is None
    splits = load(name, 16, None).splits.values()
    assert [len(split.classes) for split in splits] == ([200, 100, 100] if glyphs else [40, 15, 15])
    assert {count for split in splits for count in split.counts} == {20 if glyphs else 30}
    images = np.concatenate([split.images for split in splits])
    assert images.shape[1:] == (16, 16, 1 if glyphs else 3)
    assert len({image.tobytes() for image in images}) == len(images)


@pytest.mark.parametrize("name", SYNTHETIC)
def test_a_generated_domain_is_the_same_every_time(name):
    with synthetic_source(name).read() as one, synthetic_source(name).read() as other:
        first, second = one.samples, other.samples
    for _ in range(100):
        assert next(first).image == next(second).image


def hue(images):
    return (images - images.mean(3, keepdims=True)).mean((1, 2))


def outline(images):
    return (np.abs(images - images[:, :1, :1]).max(3) > 12).reshape(len(images), -1).astype(float)


def stripes(images):
    window = np.outer(np.hanning(16), np.hanning(16))
    grey = images.mean(3)
    spectrum = np.abs(np.fft.fft2(window * (grey - grey[:, 5:11, 5:11].mean((1, 2), keepdims=True))))
    radius = np.hypot(*np.meshgrid(np.fft.fftfreq(16), np.fft.fftfreq(16)))
    spectrum = spectrum[:, radius > 0.15] ** 2
    return spectrum / np.linalg.norm(spectrum, axis=1, keepdims=True)


@pytest.mark.parametrize(("domain", "cue"), [("colours", hue), ("shapes", outline), ("textures", stripes)])
def test_the_cue_of_one_domain_is_of_little_use_in_the_others(domain, cue):
    def accuracy(name):
        features = cue(load(f"synthetic-{name}", 16, None).splits["test"].images.astype(float))
        features = features.reshape(15, 30, -1)
        distances = ((features[:, 15:, None] - features[:, :15].mean(1)) ** 2).sum(-1)
        return (distances.argmin(-1) == np.arange(15)[:, None]).mean()

    others = [accuracy(name) for name in ("colours", "shapes", "textures") if name != domain]
    assert accuracy(domain) > max(0.4, 2 * max(others))
