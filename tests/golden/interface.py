"""What seqml offers today, under the headings of interface.txt."""

import inspect
import json
from pathlib import Path
from pkgutil import resolve_name

import typer

import seqml
import tune
from tests import tiny
from tests.tune.sweeps import DOMAINS, TASKS
from tune.cli import app
from tune.records.status import Receipt
from tune.service.server import make_app


def commands(command=None, name="seqml"):
    """Return each command's flags and environment variables."""
    command = command or typer.main.get_command(app)
    flags = [flag for parameter in command.params for flag in parameter.opts]
    found = {name: flags + [f"${parameter.envvar}" for parameter in command.params if parameter.envvar]}
    for word, inner in getattr(command, "commands", {}).items():
        found |= commands(inner, f"{name} {word}")
    return found


def routes():
    """Return each route's parameters."""

    class Service:
        auth = None

    return {
        f"{method.upper()} {path}": [parameter["name"] for parameter in route.get("parameters", ())]
        for path, methods in make_app(Service).openapi()["paths"].items()
        for method, route in methods.items()
    }


def keys(headings, pretrained):
    """Return the trial keys under each heading such as `method=er`, as a sweep's manifest lists them."""
    variants = {}
    for heading in headings:
        key, value = heading.split("=")
        variants[heading] = TASKS if value == "tasks" else tiny.applying(DOMAINS | {key: value})
        if key == "inner":
            variants[heading] = {k: v for k, v in TASKS.items() if k != "inner_steps"} | {key: value}
        if key == "backbone":
            del variants[heading]["filters"], variants[heading]["depth"]
        if value in ("resnet12", "oml"):
            variants[heading]["image_size"] = 16 if value == "resnet12" else 43
        if value == "pretrained":
            variants[heading]["backbone.model"] = str(pretrained)
    tune.sweep({"name": "keys", "variants": variants})
    cells = json.loads(Path("runs/sweeps/keys/manifest.json").read_text())["cells"]
    return {heading: list(cell["settings"]) for cell in cells for heading in cell["variants"]}


def objects():
    """Return one of each thing that the public functions return, after training a trial."""
    tables = tune.sweep({"name": "objects", "trial": DOMAINS})
    return {
        "tables": tables,
        "model": tune.load_model(tables.trials["trial_id"][0]),
        "tasks_model": tiny.model(tiny.TASKS, tiny.result(tiny.TASKS)),
        "result": seqml.train(DOMAINS),
        "client": tune.connect("127.0.0.1:1", "token"),
        "status": Receipt.model_construct(**dict.fromkeys(Receipt.model_fields)),
    }


def find(name, objects):
    """Look up a dotted name that begins with a package, or with one of the objects."""
    first, _, member = name.partition(".")
    if first not in objects:
        return resolve_name(name)
    return getattr(objects[first], member) if member else objects[first]


def parameters(function):
    """Return `0:name=default` for each, without the position for one that has to be given by its name."""
    own = [
        parameter for parameter in inspect.signature(function).parameters.values() if parameter.name != "self"
    ]
    return [
        ("" if parameter.kind is parameter.KEYWORD_ONLY else f"{place}:")
        + str(parameter.replace(annotation=parameter.empty))
        for place, parameter in enumerate(own)
    ]
