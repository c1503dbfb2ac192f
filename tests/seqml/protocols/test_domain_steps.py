"""`domain_steps`: domains of unequal length."""

import pytest

from seqml.errors import InputError
from seqml.protocols.resolving import resolve
from seqml.runtime.identity import trial_id
from tests import tiny

SHORT = tiny.DOMAINS | {"steps": 2, "meta_batch": 1, "eval_tasks": 1, "score_every": 3, "image_size": 9}


@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({}, [5, 2, 2]),
        ({"domains": ["b", "grey", "a"]}, [2, 2, 5]),
        ({"method": "fixfirst"}, [5]),
        ({"method": "joint"}, [5, 9]),
        ({"method": "joint-equal"}, [3]),
    ],
    ids=str,
)
def test_a_domains_length_follows_it(settings, steps):
    assert tiny.result(SHORT | {"domain_steps": {"a": 5}} | settings).curves["step"] == steps


def test_a_plain_name_covers_the_slices_that_have_no_entry_of_their_own():
    domains = ["cub[slice=2/3]", "omniglot", {"name": "cub", "slice": "1/3"}, "cub[slice=3/3]"]
    settings = SHORT | {"domains": domains, "domain_steps": {"cub": 7, "cub[slice=1/3]": 4}}
    assert resolve(settings).lengths == [7, 2, 4, 7]


def test_an_id_holds_the_lengths_only_where_they_differ_from_steps():
    def id_of(lengths):
        config = resolve(SHORT | lengths)
        return trial_id(config, 0, tiny.data_for(config))

    assert id_of({}) == id_of({"domain_steps": {"a": 2}}) == id_of({"domain_steps": None})
    assert len({id_of({"domain_steps": own}) for own in ({}, {"a": 3}, {"b": 3}, {"a": 4})}) == 4


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"domain_steps": {"gray": 3}}, "domain_steps: 'gray' is none of the domains.*grey"),
        ({"domain_steps": {"c": 3}, "unseen": ["c"]}, "'c' is none of the domains"),
        ({"domain_steps": {"a": 0}}, "domain_steps"),
        ({"domain_steps": {"a": True}}, "domain_steps"),
        ({"domain_steps": [3, 2, 1]}, "domain_steps"),
        ({"domain_steps": 0}, "domain_steps"),
    ],
    ids=str,
)
def test_what_is_no_length_of_a_domain_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        resolve(SHORT | settings)
