"""A trained network, to be used: it embeds images and classifies episodes as its trial's scoring did."""

import json
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import compress
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from seqml.data.episodes import Episodes, Sampler
from seqml.data.items import encode_vector, text_rows, texts
from seqml.data.pixels import decode, squeeze
from seqml.data.source import Sample
from seqml.devices import choose_device
from seqml.errors import InputError
from seqml.networks.fast.lookup import IMAGES_AT_ONCE
from seqml.networks.module import ModuleTrunk
from seqml.networks.norm import Norm
from seqml.networks.trunk import Trunk
from seqml.protocols.episodic import EpisodicConfig
from seqml.protocols.sampling import make_sampler
from seqml.rng import Streams
from seqml.torch_flags import gpu_settings

Images = NDArray[np.uint8] | Sequence[Any] | Tensor
Pixels = NDArray[Any]
Labels = NDArray[Any]


class Model(nn.Module, ABC):
    """Images are uint8 arrays, (N, H, W, 3) or (N, H, W), Pillow images or paths, of any size.

    A model of texts takes strings in their place, and one of vectors an array (N, size).
    Called as a module, it embeds a float tensor (N, 3, H, W) in [0, 1], at the size that it is given.
    `backbone` is the trained backbone as a module, `head` the rest of the weights as one vector, and `method`
    holds the method's own tensors by name. Each call reads the module's parameters and buffers as they stand.
    """

    head: nn.Parameter
    _any_shots = False
    """Whether it takes a different number of support images for each label."""
    _fixed_ways = True

    def __init__(self, config: EpisodicConfig, saved: dict[str, Tensor], domain: int, device: str) -> None:
        super().__init__()
        self.config, self.domain, self._channels = config, domain, 3
        self.method = under("method.", saved)
        streams = Streams(0, choose_device(device), torch.float32)
        with self._as_in_trial():
            self._trunk = trunk = self._load(saved, streams)
        if isinstance(trunk, ModuleTrunk):
            if "trunk.attributes" in saved:
                trunk.load_attributes(json.loads(bytes(saved["trunk.attributes"].tolist())))
            if not trunk.frozen:
                trunk.hold({*compress(trunk.module.modules(), saved.get("trunk.held", ()))})
        if trunk:
            self.backbone = trunk.module
            for parameter in self.backbone.parameters():
                parameter.data = parameter.data.clone()  # They were views of one vector.
        self.to(streams.device).eval()

    @abstractmethod
    def _load(self, saved: dict[str, Tensor], streams: Streams) -> Trunk | None:
        """Build the network with these weights, set `head`, and return the trunk that `backbone` shows."""

    @abstractmethod
    def _embed(self, images: Tensor) -> Tensor: ...

    @abstractmethod
    def _logits(self, episode: Episodes) -> Tensor: ...

    @abstractmethod
    def _evaluation_episodes(self, sampler: Sampler, split: str) -> Iterable[NDArray[np.int64]]: ...

    @property
    @abstractmethod
    def _transductive(self) -> bool:
        """Whether an image's embedding depends on those that come with it."""

    def embed(self, images: Images) -> Tensor:
        """(N, size). Where scoring takes a batch's statistics, these images are that batch."""
        with torch.no_grad():
            return torch.cat([self(part) for part in self._batches(self._images(images))])

    def predict(self, support: Images, labels: Sequence[Any] | Labels, query: Images) -> Labels:
        """Each query's label."""
        return np.unique(as_labels(labels))[self.logits(support, labels, query).argmax(1).numpy(force=True)]

    @torch.inference_mode(False)  # An inner loop needs gradients.
    @torch.no_grad()
    def logits(self, support: Images, labels: Sequence[Any] | Labels, query: Images) -> Tensor:
        """(queries, labels), with the labels in sorted order."""
        labels = as_labels(labels)
        x, queries = self._images(support), self._images(query)
        counts = self._counts(labels, len(x))
        x, asked = x[labels.argsort(kind="stable")], len(queries)
        queries = self._filled(queries, x, len(counts))
        unknown = torch.zeros(len(queries), dtype=torch.long)
        with self._as_in_trial():
            return self._logits(Episodes(x[None], queries[None], tuple(counts), unknown))[:asked]

    def episodes(
        self, data: Any = None, split: str = "test"
    ) -> Iterator[tuple[Pixels, Labels, Pixels, Labels]]:
        """Its domain's evaluation episodes: the support images, their labels, the queries, and theirs.

        With `protocol: tasks`, each is a sequence's first task or, under growing labels, all its classes.
        """
        if split not in ("val", "test"):
            raise InputError(f"split: should be 'val' or 'test'; got {split!r:.80}")
        config, host = self.config, Streams(0, torch.device("cpu"), torch.float32)
        data = os.environ.get("SEQML_DATA") if data is None else data
        dataset = config.load_dataset(config.datasets[self.domain], data)
        if not dataset.splits[split].classes:
            raise InputError(f"split: {dataset.name} has no validation classes")
        sampler = make_sampler(config, dataset, split, 3, host, None, lambda: None)
        for index in self._evaluation_episodes(sampler, split):
            items = sampler.widened(sampler.items(host.send(index)))
            sets = [x.flatten(0, 1).numpy() for x in items.split([sampler.shots, sampler.queries], 1)]
            support, query = (np.array(texts(x)) if config.inputs == "texts" else x for x in sets)
            labels = np.arange(len(index))
            yield support, labels.repeat(sampler.shots), query, labels.repeat(sampler.queries)

    def forward(self, images: Images) -> Tensor:
        images = images if isinstance(images, Tensor) else self._images(images)
        if self._transductive and len(images) < self.config.ways:
            raise InputError(
                "images: as in its trial, this model's batch norm takes the statistics of the images that "
                f"come together, so it needs {self.config.ways} or more. predict() takes any number."
            )
        with self._as_in_trial():
            return self._embed(images)

    def train(self, mode: bool = True) -> Self:
        """Set the modes of `backbone`, which in evaluation mode normalises as scoring did."""
        super().train(mode)
        scoring = Norm.TRANSDUCTIVE if self._transductive else Norm.RUNNING
        if self._trunk:
            self._trunk.set_modes(Norm.TRACK if mode else scoring)
        return self

    @contextmanager
    def _as_in_trial(self) -> Iterator[None]:
        code = self.config.code
        with code.importable() if code else nullcontext(), gpu_settings(self.config.precision != "fp32"):
            yield

    def _batches(self, images: Tensor) -> Sequence[Tensor]:
        return images.split(len(images) if self._transductive else IMAGES_AT_ONCE)

    def _filled(self, queries: Tensor, support: Tensor, ways: int) -> Tensor:
        """Add support images to fewer queries than scoring took, whose statistics would not be a task's."""
        lacking = ways * self.config.eval_queries - len(queries) if self._transductive else 0
        return torch.cat([queries, *[support] * math.ceil(lacking / len(support))])

    def _counts(self, labels: Labels, images: int) -> list[int]:
        """Return how many support images each label has, if the model can learn from those."""
        config, (names, counts) = self.config, np.unique(labels, return_counts=True)
        if len(labels) != images:
            raise InputError(f"labels: the {images} support images need a label each; got {len(labels)}")
        if self._fixed_ways and len(names) != config.ways:
            raise InputError(
                f"labels: this model's last layer has {config.ways} ways; got {len(names)} labels"
            )
        if len({*counts}) > 1 and not self._any_shots:
            given = ", ".join(
                f"{count} of {name!r}" for name, count in zip(names.tolist(), counts, strict=True)
            )
            raise InputError(
                f"labels: this model needs as many support images of each label; got {given:.200}. "
                "The built-in learners take any numbers."
            )
        return counts.tolist()

    def _images(self, images: Images) -> Tensor:
        """Decoded and resized as the trial's data was."""
        if isinstance(images, Tensor):
            images = images.numpy(force=True)
        if self.config.inputs != "images":
            return self._rows(images)
        if isinstance(images, str | os.PathLike | Image.Image) or not len(images):
            raise InputError("images: should be a list or an array of one image or more")
        if isinstance(images, np.ndarray) and images.ndim == 3 and images.shape[2] in (1, 3):
            raise InputError(
                "images: should be uint8, (N, H, W, 3) or (N, H, W). For one image, pass [image]."
            )
        mode, size = "L" if self._channels == 1 else "RGB", self.config.image_size
        pixels = np.array([squeeze(_picture(x, n), size).convert(mode) for n, x in enumerate(images)])
        x = torch.from_numpy(pixels.reshape(len(pixels), size, size, -1))
        return x.to(self.head).div_(255).movedim(-1, 1)

    def _rows(self, items: Any) -> Tensor:
        size, items = self.config.inputs, np.asarray(items) if hasattr(items, "columns") else items
        if isinstance(items, str) or not isinstance(items, Collection) or not len(items):
            raise InputError("Give a list or an array of one input or more, as in [text] or [vector]")
        if isinstance(size, str):
            return torch.from_numpy(text_rows(items)).to(self.head.device)
        vectors = [encode_vector(x, f"number {n}", size) for n, x in enumerate(items)]
        return torch.from_numpy(np.stack(vectors)).to(self.head)


def under(prefix: str, saved: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in saved.items() if name.startswith(prefix)}


def fill(tensors: dict[str, Tensor], saved: dict[str, Tensor]) -> None:
    for name in tensors.keys() & saved.keys() - {"trunk.attributes", "trunk.held"}:
        tensors[name].detach().copy_(saved[name])


def _picture(image: Any, number: int) -> Image.Image:
    if isinstance(image, str | os.PathLike):
        try:
            return decode(Sample("", "", Path(image).read_bytes(), os.fspath(image)))
        except OSError as error:
            raise InputError(f"Cannot read {image}: {error.strerror}") from None
    if not isinstance(image, Image.Image):
        array = np.asarray(image)
        if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)):
            raise InputError(
                "images: should be uint8, (N, H, W, 3) or (N, H, W); "
                f"image {number} is {array.dtype}, {array.shape}"
            )
        image = Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)
    return decode(Sample("", "", image, f"number {number}"))


def as_labels(labels: Any) -> Labels:
    return np.ravel(labels.numpy(force=True) if isinstance(labels, Tensor) else labels)


def position(names: Sequence[str], domain: int | str | None) -> int:
    """Return a domain's position. One that comes twice has its later one."""
    places: dict[Any, int] = {None: len(names) - 1}
    for place, name in enumerate(names):
        places |= {name: place, place: place, place - len(names): place}
    if not isinstance(domain, Hashable) or domain not in places:
        raise InputError(
            f"domain: should be one of {', '.join(names)}, or its position from 0; got {domain!r:.80}"
        )
    return places[domain]
