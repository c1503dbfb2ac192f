"""A trained network, to be used: it embeds images and classifies episodes as its trial's scoring did."""

import json
import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

import seqml.data
from seqml.config import Config, DomainsConfig
from seqml.data.episodes import Episodes
from seqml.data.pixels import decode, squeeze
from seqml.data.source import Sample
from seqml.devices import choose_device
from seqml.errors import InputError
from seqml.fast.lookup import IMAGES_AT_ONCE, make_sampler
from seqml.networks.classifier import make_classifier
from seqml.networks.trunk import Trunk
from seqml.protocols.scoring import evaluation_episodes
from seqml.protocols.seqfomaml import adapt
from seqml.protocols.tasks import evaluation_sequence
from seqml.rng import Streams

Images = NDArray[np.uint8] | Sequence[Any] | Tensor
Pixels = NDArray[np.uint8]
Labels = NDArray[Any]


class Model(nn.Module):
    """Images are uint8 arrays, (N, H, W, 3) or (N, H, W), Pillow images or paths, of any size.

    Called as a module, it embeds a float tensor (N, 3, H, W) in [0, 1], at the size that it is given.
    `backbone` is the trained backbone as a module, and `method` holds the method's own tensors by name.
    """

    def __init__(
        self, config: Config, weights: bytes, domain: int | str | None, device: str, head: int | None = None
    ) -> None:
        super().__init__()
        self.config, self._saved = config, safetensors.torch.load(weights)
        self.method = {
            k.removeprefix("method."): v for k, v in self._saved.items() if k.startswith("method.")
        }
        self.domain = _position(config, domain)
        self._head = int(self._saved["heads"][self.domain]) if "heads" in self._saved else head
        self._build(Streams(0, choose_device(device), torch.float32))

    def embed(self, images: Images) -> Tensor:
        """(N, size). Where scoring takes a batch's statistics, these images are that batch."""
        x = self._images(images)
        alone = getattr(self.config, "bn_eval", "batch") == "running"
        with torch.no_grad():
            return torch.cat([self(part) for part in x.split(IMAGES_AT_ONCE if alone else len(x))])

    def predict(self, support: Images, labels: Sequence[Any] | Labels, query: Images) -> Labels:
        """Each query's label. Every label needs the same number of support images."""
        return np.unique(_labels(labels))[self.logits(support, labels, query).argmax(1).numpy(force=True)]

    @torch.no_grad()
    def logits(self, support: Images, labels: Sequence[Any] | Labels, query: Images) -> Tensor:
        """(queries, labels), with the labels in sorted order."""
        x, labels, config = self._images(support), _labels(labels), self.config
        names, counts = np.unique(labels, return_counts=True)
        if len(labels) != len(x) or len({*counts}) > 1:
            found = ", ".join(
                f"{count} of {name!r}" for name, count in zip(names.tolist(), counts, strict=True)
            )
            raise InputError(
                f"labels: the {len(x)} support images need a label each, and each label as many of them; "
                f"got {found:.200}"
            )
        if (not isinstance(config, DomainsConfig) or self._learner.fixed_ways) and len(names) != config.ways:
            raise InputError(
                f"labels: this model's last layer has {config.ways} ways; got {len(names)} labels"
            )
        episode = Episodes(x[labels.argsort(kind="stable")][None], self._images(query)[None], self._head or 0)
        with self._code():
            if isinstance(config, DomainsConfig):
                scorer = self._learner.shaped(
                    ways=len(names), shots=int(counts[0]), queries=episode.query.shape[1] // len(names)
                )
                return scorer.head_logits(scorer.features(episode, gates=self._gates))[0]
            own, asked = self._classifier.tasks(Episodes(episode.support[None], episode.query[None]))
            with torch.enable_grad():
                phi = adapt(self._classifier.gradient, self._phi, own, config.inner_steps, config.inner_lr)
            return self._classifier.logits(phi, asked)[0, 0]

    def episodes(
        self, data: Any = None, split: str = "test"
    ) -> Iterator[tuple[Pixels, Labels, Pixels, Labels]]:
        """Its domain's evaluation episodes: the support images, their labels, the queries, and theirs.

        With `protocol: tasks`, they are the first task of each evaluation sequence.
        """
        if split not in ("val", "test"):
            raise InputError(f"split: should be 'val' or 'test'; got {split!r:.80}")
        config, host = self.config, Streams(0, torch.device("cpu"), torch.float32)
        data = os.environ.get("SEQML_DATA") if data is None else data
        dataset = seqml.data.load(config.datasets[self.domain], config.image_size, data)
        if not dataset.splits[split].classes:
            raise InputError(f"split: {dataset.name} has no validation classes")
        sampler = make_sampler(config, dataset, split, 3, host, None, lambda: None)
        if isinstance(config, DomainsConfig):
            drawn = list(evaluation_episodes(sampler, split, config.eval_tasks))
        else:
            drawn = [evaluation_sequence(config, sampler, split, run)[0] for run in range(config.eval_runs)]
        for index in drawn:
            pixels = sampler.pixels(host.send(index)).expand(-1, -1, -1, -1, 3)
            support, query = (
                x.flatten(0, 1).numpy() for x in pixels.split([sampler.shots, sampler.queries], 1)
            )
            yield (
                support,
                np.arange(sampler.ways).repeat(sampler.shots),
                query,
                np.arange(sampler.ways).repeat(sampler.queries),
            )

    def forward(self, images: Tensor) -> Tensor:
        with self._code():
            if isinstance(self.config, DomainsConfig):
                network, (norm, _) = (
                    self._learner.network,
                    self._learner.mode(Episodes(images[None], images[None])),
                )
                features = network.backbone.features(images, norm, gates=self._gates)
                return network.embed(features, self._head or 0, norm)
            task, _ = self._classifier.tasks(Episodes(images[None, None], images[None, None, :1]))
            with torch.no_grad():
                return self._classifier.embed(
                    self._phi, self._classifier.layout.operands(self._phi), task[:, 0]
                )[0]

    def _apply(self, change: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`to`, `cuda` and `double` would part the module's parameters from the vectors that they view."""
        like = change(self._streams.send([0.0]))
        if (like.device, like.dtype) != (self._streams.send([0.0]).device, self._streams.dtype):
            self._build(Streams(0, like.device, like.dtype))
        return self

    def _code(self) -> AbstractContextManager[None]:
        return self.config.code.importable() if self.config.code else nullcontext()

    def _build(self, streams: Streams) -> None:
        config, saved, self._streams, self._channels = self.config, self._saved, streams, 3
        trunk: Trunk | None
        with self._code():
            if isinstance(config, DomainsConfig):
                self._learner = config.definition("learner")(config, streams).scorer()
                self._head = self.domain if self._head is None else self._head
                gates = saved.get(f"gates{self.domain}")
                self._gates = None if gates is None else gates.to(streams.device, streams.dtype)
                own, trunk = self._learner.network.named_tensors(), self._learner.network.backbone
            else:
                self._channels = saved["0.kernel"].shape[1] if config.backbone == "conv" else 3
                self._classifier = classifier = make_classifier(config, self._channels, streams)
                self._phi = streams.send(np.zeros((1, sum(classifier.layout.sizes))))
                own, trunk = classifier.named_tensors(self._phi[0]), classifier.backbone
        prefix = f"domain{self.domain}."
        saved = saved | {k.removeprefix(prefix): v for k, v in saved.items() if k.startswith(prefix)}
        for name in own.keys() & saved.keys() - {"trunk.attributes"}:
            own[name].detach().copy_(saved[name])
        if trunk and not isinstance(config, DomainsConfig):
            trunk.weights.detach().copy_(self._phi[0, : len(trunk.weights)])
        if trunk:
            trunk.load_attributes(
                json.loads(bytes(saved.get("trunk.attributes", torch.empty(0)).tolist()) or "{}")
            )
            self.backbone = trunk.module
        self.eval()

    def train(self, mode: bool = True) -> Self:
        """In evaluation mode, `backbone` normalises as scoring did."""
        super().train(mode)
        options = self.config.part_options["backbone"]
        if getattr(self.config, "bn_eval", "batch") == "batch" and not getattr(options, "frozen", False):
            for layer in self.modules():
                layer.training |= isinstance(layer, nn.modules.batchnorm._BatchNorm)
        return self

    def _images(self, images: Images) -> Tensor:
        """Decoded and resized as the trial's data was."""
        if isinstance(images, Tensor):
            images = images.numpy(force=True)
        if isinstance(images, str | os.PathLike | Image.Image) or not len(images):
            raise InputError("images: should be a list or an array of one image or more")
        if isinstance(images, np.ndarray) and images.ndim == 3 and images.shape[2] in (1, 3):
            raise InputError(
                "images: should be uint8, (N, H, W, 3) or (N, H, W). For one image, pass [image]."
            )
        mode, size = "L" if self._channels == 1 else "RGB", self.config.image_size
        pixels = np.array([squeeze(_picture(each, n), size).convert(mode) for n, each in enumerate(images)])
        x = self._streams.send(pixels.reshape(len(pixels), size, size, -1))
        return x.to(self._streams.dtype).div_(255).movedim(-1, 1)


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


def _labels(labels: Any) -> Labels:
    return np.ravel(labels.numpy(force=True) if isinstance(labels, Tensor) else labels)


def _position(config: Config, domain: int | str | None) -> int:
    """A domain that comes twice has its later place."""
    names = getattr(config, "domains", config.datasets)
    places: dict[Any, int] = {None: len(names) - 1}
    for place, name in enumerate(names):
        places |= {name: place, place: place, place - len(names): place}
    if not isinstance(domain, Hashable) or domain not in places:
        raise InputError(
            f"domain: should be one of {', '.join(names)}, or its position from 0; got {domain!r:.80}"
        )
    return places[domain]
