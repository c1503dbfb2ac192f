import numpy as np
import pytest
import torch

from seqml.data.dataset import Split
from seqml.data.episodes import Sampler
from seqml.methods.domain_memory import DomainMemory
from seqml.rng import Streams, generator

COUNTS = (5, 9, 6, 5, 12, 7)
OWNER = np.repeat(np.arange(len(COUNTS)), COUNTS)


def sampler(rotate=False, stored=3):
    images = np.random.default_rng(0).integers(0, 256, (sum(COUNTS), 4, 4, stored), dtype=np.uint8)
    return Sampler(
        Split(images, COUNTS, tuple("abcdef")), 3, 2, 3, rotate, 3, torch.device("cpu"), torch.float64
    )


def classes_of(index):
    return OWNER[index % len(OWNER)] + len(COUNTS) * (index // len(OWNER))


@pytest.mark.parametrize("rotate", [False, True])
def test_an_episode_has_distinct_classes_and_images_and_all_are_reached(rotate):
    index = sampler(rotate).indices(np.random.default_rng(1), 500)
    classes = classes_of(index)
    assert (classes == classes[..., :1]).all()
    assert all(len(set(episode)) == 3 for episode in classes[..., 0])
    assert all(len(set(episode.flat)) == 15 for episode in index)
    assert set(index.flat) == set(range(sum(COUNTS) * (4 if rotate else 1)))


def test_every_class_takes_every_label_equally_often():
    classes = classes_of(sampler().indices(np.random.default_rng(2), 3000))[..., 0]
    for label in range(3):
        assert np.bincount(classes[:, label]) == pytest.approx([500] * 6, abs=80)


def test_disjoint_episodes_share_no_class():
    index = sampler(rotate=True).indices(np.random.default_rng(3), 8, disjoint=True)
    assert sorted(classes_of(index)[..., 0].flat) == list(range(24))


@pytest.mark.parametrize("disjoint", [False, True])
def test_more_episodes_leave_the_first_unchanged(disjoint):
    few, many = (sampler(True).indices(np.random.default_rng(4), n, disjoint) for n in (3, 7))
    assert (few == many[:3]).all()


@pytest.mark.parametrize("stored", [1, 3])
def test_images_are_the_stored_pixels_turned_and_scaled(stored):
    source = sampler(rotate=True, stored=stored)
    index = source.indices(np.random.default_rng(5), 4)
    episodes = source.episodes(torch.from_numpy(index))
    for (episode, label, position), number in np.ndenumerate(index):
        turns, image = divmod(number, len(OWNER))
        expected = np.broadcast_to(np.rot90(source.split.images[image], turns), (4, 4, 3)) / 255
        if position < 2:
            actual = episodes.support[episode, 2 * label + position]
        else:
            actual = episodes.query[episode, 3 * label + position - 2]
        np.testing.assert_allclose(actual.permute(1, 2, 0), expected)


def test_the_sampler_and_the_memory_serve_items_that_are_not_images():
    vectors = np.stack([OWNER, np.arange(len(OWNER)), np.full(len(OWNER), -0.5)], 1).astype(np.float32)
    streams = Streams(0, torch.device("cpu"), torch.float64)
    source = Sampler(
        Split(vectors, COUNTS, tuple("abcdef")), 3, 2, 3, False, 3, streams.device, streams.dtype
    )
    memory = DomainMemory([source, source], streams, 4, lambda episodes, stream: episodes)
    index = source.indices(np.random.default_rng(6), 4)
    sampled = source.episodes(torch.from_numpy(index))
    np.testing.assert_array_equal(sampled.query, vectors[index[:, :, 2:].reshape(4, 9)])
    for episodes in (sampled, memory.of_domain(0, 4), *memory.of_any(1, 2), memory.dealt(1)):
        assert (episodes.support.shape[1:], episodes.query.shape[1:]) == ((6, 3), (9, 3))
        for items, labels in (
            (episodes.support, episodes.support_labels),
            (episodes.query, episodes.query_labels),
        ):
            assert items.dtype == torch.float64
            np.testing.assert_array_equal(items, vectors[items[..., 1].long()])
            assert items[..., 0].equal(episodes.support[:, ::2, 0][:, labels])


def test_evaluation_episodes_are_pinned():
    # Published figures rest on these draws: they must not move with seqml or NumPy unnoticed.
    assert sampler().indices(generator("evaluation", "test"), 1)[0, :, 0].tolist() == [15, 23, 2]
