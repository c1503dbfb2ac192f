"""Finds a trial's protocol and parts by name: ours, or a user's `module:Name`."""

import inspect
import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from pydantic import create_model

from seqml.config.fields import BackboneOptions, Options, suggestion
from seqml.errors import InputError
from seqml.plugins.discovery import nearby_code
from seqml.plugins.guard import guarded
from seqml.plugins.inline import import_name
from seqml.plugins.user_code import UserCode

BUILT_IN = {
    "protocol": {"tasks": "protocols.tasks.loop:Tasks", "domains": "protocols.domains.loop:Domains"},
    "backbone": {
        "conv": "networks.backbones.conv:conv",
        "resnet12": "networks.backbones.resnet12:resnet12",
        "identity": "networks.backbones.vectors:identity",
        "mlp": "networks.backbones.vectors:mlp",
        "oml": "networks.backbones.oml:oml",
        "pretrained": "networks.backbones.pretrained:pretrained",
    },
    "learner": {
        "protonet": "learners.protonet:Protonet",
        "anil": "learners.anil:Anil",
        "maml": "learners.maml:Maml",
        "r2d2": "learners.r2d2:R2D2",
    },
    "method": {
        "sequential": "methods.sequential:Sequential",
        "joint": "methods.joint:Joint",
        "fixfirst": "methods.fixfirst:FixFirst",
        "ewc": "methods.ewc:EWC",
        "hat": "methods.hat:HAT",
        "ucb": "methods.ucb:UCB",
        "agem": "methods.agem:AGEM",
        "er": "methods.er:ER",
        "mer": "methods.mer:MER",
        "block-lr": "methods.block_lr:BlockLR",
        "frozen-trunk": "methods.frozen_trunk:FrozenTrunk",
        "constant-rate": "methods.constant_rate:ConstantRate",
        "joint-equal": "methods.joint:JointEqual",
        "independent": "methods.independent:Independent",
        "untrained": "methods.untrained:Untrained",
        "merge": "methods.merge:Merge",
        "lwf": "methods.lwf:LwF",
        "der": "methods.der:DER",
        "anchored-er": "methods.anchored_er:AnchoredER",
    },
    "inner": {
        "sgd": "inner.sgd:SGD",
        "prototypes": "inner.prototypes:Prototypes",
        "gemcl": "inner.gemcl:GeMCL",
        "ridge": "inner.ridge:Ridge",
    },
    "augment": {"crop": "data.augment:crop", "flip": "data.augment:flip", "jitter": "data.augment:jitter"},
}
BASES = {
    "protocol": "seqml:Protocol",
    "learner": "seqml:Learner",
    "method": "seqml:Method",
    "inner": "seqml:InnerLearner",
}
"""The other kinds are functions."""
HOOKS = {
    "protocol": ["Options", "setup", "lower_is_better"],
    "learner": ["Options", "initial_weights", "fixed_ways", "pools_episodes"],
    "inner": ["Options", "setup", "adapts_backbone"],
    "method": [
        *("Options", "setup", "begin_domain", "steps", "step", "loss", "update_trunk", "end_domain"),
        *("scoring", "scored_by", "route", "report", "metrics"),
    ],
}


def name_of(definition: Callable[..., Any]) -> str:
    """The name under which a class or function that was passed itself is found again."""
    place = f"{getattr(definition, '__module__', '')}:{getattr(definition, '__qualname__', '')}"
    ours = (name for kind in BUILT_IN.values() for name, own in kind.items() if f"seqml.{own}" == place)
    return next(ours, None) or import_name(definition)


def find(
    kind: str,
    name: str,
    folder: Path | None = None,
    read: Callable[[str, Path | None], UserCode] = nearby_code,
) -> tuple[str, UserCode | None]:
    """The name in its standard spelling and, for a user's, its code. The default `read` runs none of it."""
    known, form = BUILT_IN[kind], "Class" if kind in BASES else "function"
    if name in known:
        return name, None
    module, colon, attribute = (part.strip() for part in name.partition(":"))
    module = module.removeprefix("./").removesuffix(".py").replace("/", ".")
    if not colon:
        hint = suggestion(name, known)
        if kind == "backbone" and "/" in name:
            hint = f" For a pretrained model, write {{name: pretrained, model: {name}}}."
        raise InputError(
            f"{kind}: unknown {kind} {name!r}.{hint} There are {', '.join(known)}, "
            f"and your own, as module:{form}."
        )
    if module == "__main__":
        raise InputError(f"{kind}: {attribute} needs a file of its own. In Python, pass the {form} itself")
    if not all(part.isidentifier() for part in (*module.split("."), attribute)):
        example = f"My{kind.title()}" if kind in BASES else "my_function"
        raise InputError(f"{kind}: {name!r} should be module:{form}, as in my_module:{example}")
    try:
        return f"{module}:{attribute}", read(module, folder)
    except InputError as error:
        raise InputError(f"{kind}: {error}") from None


@cache
def definition(kind: str, name: str, code: UserCode | None = None) -> Any:
    """The class or function. `code` holds all the user's code of the trial."""
    if name in BUILT_IN[kind]:
        return resolve_name(f"seqml.{BUILT_IN[kind][name]}")
    assert code
    module, attribute = name.split(":")
    with blamed(f"{kind}: importing failed", code, module), guarded(code):
        members = vars(resolve_name(f"{module}:"))
    base = resolve_name(BASES[kind]) if kind in BASES else None
    fitting = {
        key: each
        for key, each in members.items()
        if (isinstance(each, type) and issubclass(each, base) if base else callable(each))
    }
    if attribute not in fitting:
        others = [key for key, each in fitting.items() if each is not base and attribute not in members]
        wanted = f"subclass of seqml.{base.__name__}" if base else "function"
        raise InputError(
            f"{kind}: {module} has no {wanted} named {attribute}.{suggestion(attribute, others)}"
        )
    if inspect.isabstract(fitting[attribute]):
        missing = ", ".join(sorted(fitting[attribute].__abstractmethods__))
        raise InputError(f"{kind}: {attribute} has to define {missing}")
    if base:
        _check_hooks(kind, fitting[attribute], code)
    return fitting[attribute]


def _check_hooks(kind: str, own: type, code: UserCode) -> None:
    """Refuse a member that nothing uses, and that is named nearly as a hook which the class leaves out."""
    ours = [each for each in own.__mro__ if each.__module__.startswith("seqml.")]
    written = {name for each in own.__mro__ if each not in ours for name in vars(each)}
    hooks = [hook for hook in HOOKS[kind] if hook not in written]
    for name in sorted(written - {*dir(ours[0])}):
        use = re.compile(rf"(?<!super\(\))[.\"']{re.escape(name)}\b")
        if name.startswith("_") or any(use.search(source.text) for source in code.sources):
            continue
        near = get_close_matches(name, hooks, 1, 0.7)
        if inspect.isfunction(getattr(own, name)):
            shared = {hook: len(_words(hook) & _words(name)) for hook in hooks}
            near = near or [hook for hook in hooks if 0 < shared[hook] == max(shared.values())]
        if near:
            meant = " or ".join(map(repr, near))
            raise InputError(f"{kind}: nothing uses {own.__name__}.{name}. Did you mean {meant}?")


def _words(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+", name)}


@cache
def options_class(kind: str, name: str, code: UserCode | None = None) -> type[Options]:
    found, attribute = definition(kind, name, code), name.rpartition(":")[2]
    if kind == "backbone" and name != "conv":
        with blamed(f"backbone: cannot read the options of {attribute}", code):
            options = _from_signature(found)
    else:
        options = getattr(found, "Options", Options)
    if not (isinstance(options, type) and issubclass(options, Options)):
        raise InputError(f"{kind}: {attribute}.Options should be a subclass of seqml.{kind.title()}Options")
    if "name" in options.model_fields and kind != "protocol":
        raise InputError(f"{kind}: {attribute} cannot have an option `name`, which names the {kind} itself")
    return options


def _from_signature(build: Callable[..., Any]) -> type[Options]:
    """Each argument is an option, of its annotated type or else of its default's."""
    fields: dict[str, Any] = {}
    for name, argument in inspect.signature(build, eval_str=True).parameters.items():
        kind, default = argument.annotation, argument.default
        if kind is argument.empty:
            kind = type(default) if type(default) in (bool, int, float, str) else Any
        variadic = argument.kind in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)
        if not variadic and name != "image_size":
            fields[name] = kind, ... if default is argument.empty else default
    return create_model("Options", __base__=BackboneOptions, **fields)


@contextmanager
def blamed(doing: str, code: UserCode | None, module: str = "") -> Iterator[None]:
    """Turns an error within into an InputError that names the last line of the user's that it passed."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        files = {source.file for source in code.sources} if code else ()
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in files]
        where = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else module
        reason = " ".join(str(error).split())
        raise InputError(f"{doing}{where and ' in '}{where}: {type(error).__name__}: {reason:.600}") from None
