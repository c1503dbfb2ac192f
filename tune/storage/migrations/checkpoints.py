"""A checkpoint of release 0.1.0, whose state is a tree of JSON and not a pickle."""

from collections.abc import Mapping
from typing import Any

from seqml.runtime.result import Checkpoint
from tune.storage.migrations.provenance import migrate_provenance


class OlderCheckpoint(Checkpoint):
    def unpack(self, packer: Any) -> Any:
        from tune.storage.migrations.states import migrate_checkpoint_state

        return migrate_checkpoint_state(bytes(self.state), packer)


def migrate_checkpoint(checkpoint: Checkpoint, settings: Mapping[str, Any]) -> Checkpoint:
    """Return one that its trial can unpack, or raise ValueError."""
    state = checkpoint.state
    safetensors_header = bytes(state[8 : 8 + int.from_bytes(state[:8], "little")])
    if b'"tree":' not in safetensors_header:
        return checkpoint
    provenance = migrate_provenance(checkpoint.provenance, settings)
    if any(number > 1 for number in provenance["revisions"].values()):
        raise ValueError("no release of seqml has written such a state")
    return OlderCheckpoint(state, checkpoint.fraction, checkpoint.seconds, provenance)
