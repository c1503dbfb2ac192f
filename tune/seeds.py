"""A sweep's seeds."""

from collections.abc import Sequence
from typing import Any

from seqml.errors import InputError

MAX_TRIALS = 100_000
MAX_SEED = 2**32 - 1


def read_seeds(seeds: Any) -> Sequence[int]:
    if type(seeds) is int and seeds >= 1:
        if seeds > MAX_TRIALS:
            raise InputError(
                f"seeds: {seeds} asks for that many seeds, and the limit is {MAX_TRIALS:,} trials. "
                f"For one seed, write [{seeds}]."
            )
        return range(seeds)
    if not isinstance(seeds, list) or not seeds:
        raise InputError(
            f"seeds must be a count of 1 or more, or a list such as [0, 1, 2], not {seeds!r:.60}"
        )
    return read_seed_list(seeds, "seeds")


def read_seed_list(seeds: list[Any], where: str) -> list[int]:
    seen = set()
    for seed in seeds:
        if type(seed) is not int or not 0 <= seed <= MAX_SEED:
            raise InputError(f"{where} must be whole numbers from 0 to {MAX_SEED}, not {seed!r:.60}")
        if seed in seen:
            raise InputError(f"{where} lists {seed} twice")
        seen.add(seed)
    return seeds
