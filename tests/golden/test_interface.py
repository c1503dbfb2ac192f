"""All that the manual has documented is still offered."""

from configparser import ConfigParser
from pathlib import Path

import pytest

from tests.golden import interface
from tests.tune.sweeps import real


def documented(section):
    parser = ConfigParser(delimiters=[":"], interpolation=None)
    parser.optionxform = str
    parser.read(Path(__file__).with_name("interface.txt"))
    return {heading: names.split() for heading, names in parser[section].items()}


def assert_offered(section, offered):
    wanted = documented(section)
    assert wanted and wanted.keys() <= offered.keys()
    assert [
        (heading, name) for heading in wanted for name in wanted[heading] if name not in offered[heading]
    ] == []


@pytest.fixture
def objects(out, runner):
    runner.trial = real
    return interface.objects()


def test_commands():
    assert_offered("commands", interface.commands())


def test_routes():
    assert_offered("routes", interface.routes())


def test_keys(out, runner, pretrained):
    assert_offered("keys", interface.keys(documented("keys"), pretrained))


def test_members(objects):
    offered = {}
    for heading, names in documented("members").items():
        owner = interface.find(heading, objects)
        offered[heading] = [name for name in names if hasattr(owner, name)]
    assert_offered("members", offered)


def test_functions(objects):
    offered = {name: interface.parameters(interface.find(name, objects)) for name in documented("functions")}
    assert_offered("functions", offered)
