"""The manual's links lead somewhere, and it names everything that a user can type."""

import re
from collections import Counter
from pathlib import Path
from typing import Literal, get_args, get_origin
from urllib.parse import unquote

import pytest

from seqml.config.data_options import DataOptions
from seqml.config.keys import option_key
from seqml.plugins.registry import BUILT_IN, options_class
from seqml.protocols.domains.settings import DomainsConfig
from seqml.protocols.tasks.settings import MetaConfig
from tests.golden import interface
from tune.records.jobs import Resources
from tune.spec.grid import Permutations
from tune.spec.halving import Halving
from tune.spec.overrides import SECTIONS
from tune.spec.search import Search
from tune.spec.space import Range

ROOT = Path(__file__).parents[1]
DOCS = sorted(ROOT.glob("docs/*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "results" / "README.md", *DOCS]
FENCED = re.compile(r"^ *```.*?^ *```", re.M | re.S)
INLINE = re.compile(r"`[^`]+`")
LINK = re.compile(r"(?:\]\(|\b(?:src|href)=\"|^\[[^\]]+\]: +)([^\s)\"]+)", re.M)


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def anchors(page):
    """Return its headings' anchors, as GitHub makes them."""
    headings = [re.sub(r"\]\(.*?\)", "", heading) for heading in re.findall(r"^#+ +(.*)", prose(page), re.M)]
    slugs = Counter(re.sub(r"[^\w -]", "", heading.strip().lower()).replace(" ", "-") for heading in headings)
    return {f"{slug}-{n}" if n else slug for slug, count in slugs.items() for n in range(count)}


def resolves(link, page):
    path, _, anchor = unquote(link).partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or (target.suffix == ".md" and anchor in anchors(target)))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    links = [link for link in LINK.findall(INLINE.sub("", prose(page))) if not re.match(r"\w+:", link)]
    broken = [link for link in links if not resolves(link, page)]
    assert not broken, " ".join(broken)


def unnamed(names, pages=DOCS):
    """Return those that no code span or block has. A word in a sentence does not count."""
    code = [block for page in pages for block in FENCED.findall(page.read_text("utf-8"))]
    code += [" ".join(span.split()) for page in pages for span in INLINE.findall(prose(page))]
    text = "\n".join(code)
    assert names
    return sorted({name for name in names if not re.search(rf"(?<![\w-]){re.escape(name)}(?![\w/-])", text)})


def fields(*models):
    return [name for model in models for name, field in model.model_fields.items() if not field.exclude]


def test_commands_and_flags_are_named():
    commands = interface.commands()
    flags = [word.lstrip("$") for words in commands.values() for word in words if word[0] in "-$"]
    assert unnamed([*commands, *flags], [ROOT / "docs" / "commands.md", ROOT / "docs" / "service.md"]) == []


def test_routes_are_named():
    routes = interface.routes()
    placeholders = {"name": "NAME", "cell": "N", "trial_id": "ID", "figure": "FIGURE", "form": "FORMAT"}
    names = [route.format(**placeholders) for route in routes]
    names += [name for route in routes for name in routes[route] if f"{{{name}}}" not in route]
    assert unnamed(names, [ROOT / "docs" / "service.md"]) == []


def test_sweep_keys_are_named():
    assert unnamed([*SECTIONS, *fields(Search, Halving, Range, Permutations, Resources)]) == []


def test_trial_keys_are_named():
    assert unnamed(fields(DomainsConfig, MetaConfig, DataOptions)) == []


def test_the_choices_of_tasks_keys_are_named():
    models = MetaConfig, *(options_class("inner", name) for name in BUILT_IN["inner"])
    types = [field.annotation for model in models for field in model.model_fields.values()]
    choices = [choice for kind in types if get_origin(kind) is Literal for choice in get_args(kind)]
    assert unnamed(choices, [ROOT / "docs" / "protocols.md"]) == []


@pytest.mark.parametrize("kind", BUILT_IN)
def test_built_in_parts_and_their_options_are_named(kind):
    assert unnamed(BUILT_IN[kind]) == []
    options = fields(*(options_class(kind, name) for name in BUILT_IN[kind]))
    assert [option_key(kind, option) for option in options if unnamed([option])] == []
