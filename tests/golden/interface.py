"""Everything public that can be listed, a line for each name."""

import inspect
from dataclasses import fields
from importlib import import_module

import typer

import seqml
import seqml.data
import tune
from seqml.plugins.registry import BUILT_IN, definition
from seqml.runtime.resolving import resolve
from seqml.runtime.result import Result
from tune.cli import app
from tune.records.status import Receipt
from tune.service.server import make_app


def _commands(command, name="seqml"):
    yield name
    for parameter in command.params:
        yield from (f"{name} {option}" for option in parameter.opts if option.startswith("-"))
        if parameter.envvar:
            yield f"{name} ${parameter.envvar}"
    for word, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, f"{name} {word}")


def _members(owner, names, prefix):
    for name in names:
        if not name.startswith("_"):
            member = inspect.getattr_static(owner, name, None) or getattr(owner, name)
            yield f"{prefix}.{name}"
            if inspect.isfunction(member):
                for place, parameter in enumerate(inspect.signature(member).parameters.values()):
                    at = "" if parameter.kind is parameter.KEYWORD_ONLY else f"{place}: "
                    yield f"{prefix}.{name}({at}{parameter.replace(annotation=parameter.empty)})"


def _routes():
    class Service:
        auth = None

    for path, methods in make_app(Service).openapi()["paths"].items():
        for method, route in methods.items():
            yield f"{method.upper()} {path}"
            yield from (f"{method.upper()} {path} {each['name']}" for each in route.get("parameters", ()))


def _keys():
    kinds = [{}, *({"protocol": "domains", "learner": "anil", "method": name} for name in BUILT_IN["method"])]
    for settings in kinds:
        yield from (f"{settings.get('method', 'tasks')}: {key}" for key in resolve(settings).flat())


def interface():
    client = type(tune.connect("127.0.0.1:1", "token"))
    lines = [*_commands(typer.main.get_command(app)), *_routes(), *_keys()]
    lines += _members(seqml, seqml.__all__, "seqml")
    lines += _members(tune, tune.__all__, "tune")
    lines += _members(seqml.data, ["from_object"], "seqml.data")
    lines += _members(client, vars(client), "client")
    lines += _members(seqml.Method, vars(seqml.Method), "Method")
    lines += [f"result.{field.name}" for field in fields(Result)]
    lines += [f"status.{name}" for name in Receipt.model_fields]
    for method in (definition("method", name) for name in BUILT_IN["method"]):
        assert getattr(import_module(method.__module__), method.__name__) is method
        own = [*vars(method), *vars(seqml.Method)]
        lines += _members(method, own, f"{method.__module__}.{method.__name__}")
        lines.append(f"{method.__module__}.{method.__name__}")
    return sorted(set(lines))
