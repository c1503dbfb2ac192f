"""Limits on the products of settings that decide a trial's memory. Each is beyond the largest GPU."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from seqml.errors import InputError
from seqml.methods.memory import MemoryOptions

if TYPE_CHECKING:
    from seqml.oldconfig import Config, DomainsConfig, TasksConfig

MOST_VALUES = 10**11
MOST_WEIGHTS = 2 * 10**10
IMAGES = "ways x (shots + queries)"
PIXELS = f"{IMAGES} x image_size^2"


def check_sizes(config: Config) -> None:
    for what, size, source in _sizes(config):
        _check(what, size, source, MOST_VALUES)
    if config.backbone == "conv":
        _check(
            "weights of the network", _kernel_weights(config), "filters, depth and the heads", MOST_WEIGHTS
        )


def _check(what: str, size: int, source: str, limit: int) -> None:
    if size > limit:
        raise InputError(
            f"The {what} come to {size:,}, and the limit is {limit:,}. They follow from {source}."
        )


def _sizes(config: Config) -> Iterator[tuple[str, int, str]]:
    pixels = config.ways * (config.shots + config.queries) * config.image_size**2
    scored = config.eval_ways * (config.eval_shots + config.eval_queries)
    if config.protocol == "tasks":
        yield from _tasks_sizes(config, scored, pixels)
    else:
        yield from _domains_sizes(config, scored, pixels)


def _tasks_sizes(config: TasksConfig, scored: int, pixels: int) -> Iterator[tuple[str, int, str]]:
    tasks = getattr(config, "meta_batch", 0) * getattr(config, "length", 0)
    yield "pixels of one step", tasks * pixels, f"meta_batch x length x {PIXELS}"
    sequence = config.eval_length * scored * config.image_size**2
    yield "pixels of one evaluation sequence", sequence, f"eval_length x {PIXELS}"
    yield (
        "entries of the score matrices",
        config.eval_runs * config.eval_length**2,
        "eval_runs x eval_length^2",
    )


def _domains_sizes(config: DomainsConfig, scored: int, pixels: int) -> Iterator[tuple[str, int, str]]:
    yield "pixels of one step", config.meta_batch * pixels, f"meta_batch x {PIXELS}"
    yield "images of a domain's evaluation", config.eval_tasks * scored, f"eval_tasks x {IMAGES}"
    if isinstance(config.options, MemoryOptions):
        episodes = config.options.memory_tasks * (len(config.domains) - 1)
        yield "pixels of the memory", episodes * pixels, f"method.memory_tasks x past domains x {PIXELS}"


def _kernel_weights(config: Config) -> int:
    """Those of the layers that take `filters` channels, which in a large network are nearly all."""

    def linear(poolings: int) -> int:
        return config.ways * config.filters * (config.image_size >> poolings) ** 2

    conv = 9 * config.filters**2
    trunk = (config.depth - 1) * conv
    if config.protocol == "tasks":
        return trunk + linear(config.depth)
    head = conv + (linear(config.depth + 1) if config.definition("learner").fixed_ways else 0)
    return trunk + head * (len(config.domains) if config.heads == "per_domain" else 1)
