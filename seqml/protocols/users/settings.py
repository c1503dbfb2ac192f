"""The settings of a user's protocol, which are the fields of its `Options`."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from seqml.config.fields import Options
from seqml.config.keys import DATA
from seqml.errors import InputError
from seqml.protocols.staged import UNNAMED, Datasets, ProtocolConfig, Stage, StagedProtocol

TABLE_COLUMNS = {"trial_id", "variant", "seed", "status", "seconds", "code", "device", "notes", "n"}
TABLE_COLUMNS |= {"cell", "point", "reported", "pareto", "chosen", "complete", "best", "sweep"}
TABLE_COLUMNS |= {"protocol", "rung", "error_message"}
RESERVED_KEYS = {
    *("backbone", "learner", "method", "augment"),
    *("error", "order", "baseline", "family", "caveats"),
    *DATA,
    *TABLE_COLUMNS,
}


class UsersConfig(ProtocolConfig):
    @classmethod
    def parts(cls) -> list[str]:
        return ["protocol"]

    def with_options(self, part: str, options: Options, given: Mapping[str, Any]) -> Self:
        if taken := RESERVED_KEYS & type(options).model_fields.keys():
            raise InputError(f"protocol: seqml has its own use for the key {min(taken)}. Rename that option.")
        return super().with_options(part, options, given)

    def stages(self, datasets: Datasets) -> list[Stage]:
        return [Stage("training", reads=[])]

    def metrics(self, scored: Sequence[str] = ()) -> dict[str, int]:
        lower = self.definition("protocol").lower_is_better
        if not (isinstance(lower, list | tuple | set) and all(isinstance(name, str) for name in lower)):
            raise InputError(
                f"protocol: lower_is_better should be a list of score()'s metrics; got {lower!r:.80}"
            )
        return {name: -1 if name in lower else 1 for name in scored or [UNNAMED, *sorted(lower)]}

    def protocol_class(self) -> type[StagedProtocol]:
        from seqml.protocols.users.loop import UsersProtocol

        return UsersProtocol

    def load_model(self, weights: dict[str, Any], seed: int, domain: int | str | None, device: str) -> Any:
        from seqml.protocols.users.model import load_model

        if domain is not None:
            raise InputError(f"domain: {self.protocol} has no domains")
        return load_model(self, weights, seed, device)
