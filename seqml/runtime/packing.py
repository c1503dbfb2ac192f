"""Saves and restores a running trial, with what lies outside it: global generators, and users' variables."""

from typing import Any

from seqml import global_rng, torch_flags
from seqml.errors import Unsavable
from seqml.protocols.staged import StagedProtocol
from seqml.runtime.pickling import Pickler, Unpickler
from seqml.runtime.state import State
from seqml.runtime.users_names import UsersNames
from seqml.runtime.variables import Variables
from seqml.runtime.vocabulary import OF_BUILT_IN_PARTS, OF_USERS_CODE


class Packer:
    """Made for a protocol that has just been set up, as that of a resumed trial will have been."""

    def __init__(self, protocol: StagedProtocol) -> None:
        self.protocol, config = protocol, protocol.config
        self.users = UsersNames(config.plugins)
        shared = {}
        if config.code:
            shared = {f"{part}'s options": options for part, options in config.part_options.items()}
            shared |= protocol.shared_with_user()
        # A file's path differs between workers.
        paths = {f"path of {key}": str(asset.path) for key, asset in config.plugins.assets.items()}
        self._texts = {path: name for name, path in paths.items()}
        vocabulary = OF_BUILT_IN_PARTS | OF_USERS_CODE if config.code else OF_BUILT_IN_PARTS
        self._named = vocabulary | protocol.fixtures() | shared
        self._names = {id(value): name for name, value in self._named.items()}
        self._named |= paths | {"device": protocol.device}
        self._variables, self._switches = Variables(shared, self._names, self.users), torch_flags.positions()
        if config.code:
            config.code.after_import(self._variables.add_module)

    def pack(self, extra: dict[str, Any]) -> State:
        """Save the protocol, and `extra` with it. Raise Unsavable if they would not come back as they are."""
        changed, gone = self._variables.changes()
        state = extra | {"protocol": self.protocol.state(), "variables": changed, "gone": gone}
        if self.protocol.config.draws_globally:
            switches = torch_flags.positions().items() - self._switches.items()
            state |= {"generators": global_rng.state(self.protocol.device), "switches": dict(switches)}
        parts = self._variables.original_parts(changed)
        names = {id(part): name for name, part in parts.items()} | self._names
        pickler = Pickler(names, self._texts, self.users, self.protocol.device)
        pickler.keep_views_of(parts.values())
        try:
            pickled = pickler.dumps(state)
        except Exception as error:
            raise Unsavable(self._explain(state, names, error)) from None
        return State(pickled, tuple(self.users.imported()), tuple(pickler.arrays), pickler.arrays)

    def unpack(self, saved: State) -> dict[str, Any]:
        """Return what was packed, and change nothing but for importing the modules that it needs."""
        for alias in saved.imports:
            self.users.module(alias)
        arrays = {name: bytes(array) for name, array in saved.arrays.items()}
        named = self._variables.original_parts({}) | self._named | arrays
        state: dict[str, Any] = Unpickler(bytes(saved.pickled), named, self.users).load()
        return state

    def restore(self, state: dict[str, Any]) -> None:
        self._variables.apply(state["variables"], state["gone"])
        self.protocol.load(state["protocol"])
        if "generators" in state:
            torch_flags.move_to(self._switches | state["switches"])
            global_rng.load(state["generators"], self.protocol.device)

    def _explain(self, state: dict[str, Any], names: dict[int, str], error: Exception) -> str:
        """Name the attribute or the variable that cannot be saved."""
        suspects = {f"the variable {name}": value for (_, name), value in state["variables"].items()}
        for part in state["protocol"].values():
            if isinstance(part, dict):
                suspects |= {f"self.{name}": value for name, value in part.items()}
        where = "Its state"
        for name, value in suspects.items():
            try:
                Pickler(names, self._texts, self.users, self.protocol.device).dumps(value)
            except Exception as cause:
                where, error = name, cause
                break
        what = f"it holds {error}" if isinstance(error, Unsavable) else f"{type(error).__name__}: {error}"
        return f"{where} cannot be checkpointed: {what}."
