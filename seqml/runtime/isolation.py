"""Keeps what a trial's code does to its process from reaching other trials, or the caller."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from seqml import global_rng, torch_flags
from seqml.plugins.assets import read_only
from seqml.plugins.guard import guarded
from seqml.plugins.registry import definition, options_class
from seqml.plugins.user_code import UserCode
from seqml.protocols.staged import ProtocolConfig


@contextmanager
def fresh_import(code: UserCode) -> Iterator[None]:
    """Give a trial an import that nothing else has used, or will. The plan's rehearsals share one."""

    def forget() -> None:
        code.forget()
        definition.cache_clear()
        options_class.cache_clear()

    if code.importer.used:
        forget()
    try:
        yield
    finally:
        forget()


@contextmanager
def seeded(config: ProtocolConfig, seed: int, device: torch.device) -> Iterator[ProtocolConfig]:
    """Seed the global generators and make a user's code importable. Yield the config for that import."""
    if not config.draws_globally:
        yield config
        return
    with torch_flags.kept(), global_rng.kept(device), ExitStack() as guards:
        if config.code:
            config.code.importer.used = True
            assets = config.plugins.assets.values()
            guards.enter_context(guarded(config.code, [asset.path for asset in assets]))
            guards.enter_context(read_only(assets))
        config = config.rebuilt()
        global_rng.seed_all(seed, device)  # After the import, which may have come before the trial.
        yield config
