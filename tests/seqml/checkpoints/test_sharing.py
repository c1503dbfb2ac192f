"""A trial that starts from stored stages has the bits of one that is computed alone."""

import textwrap
from functools import partial

import pytest

from seqml.plugins.registry import BUILT_IN
from seqml.protocols.domains.loop import Domains
from seqml.protocols.resolving import resolve
from seqml.protocols.tasks.loop import Tasks
from seqml.runtime.checkpoints import Checkpoints
from seqml.runtime.stages import Place, StoredStages, places
from tests import tiny
from tests.golden.figures import QUICK
from tests.seqml.checkpoints.test_resume import figures
from tune.storage.stage_files import StageFiles
from tune.storage.store import Store

pytestmark = pytest.mark.slow

BASE = tiny.DOMAINS | {"steps": 2, "eval_tasks": 2, "meta_batch": 1, "image_size": 9}


class Shelf:
    """Runs trials on one store, and counts the steps and the accuracies of the latest."""

    def __init__(self, folder, monkeypatch):
        self.files, self.checkpoints = StageFiles(Store(folder / "runs")), []
        self.steps = self.scores = 0
        for kind, name, counter in (
            (Domains, "step", "steps"),
            (Tasks, "step", "steps"),
            (Domains, "evaluate", "scores"),
        ):
            monkeypatch.setattr(kind, name, self._counted(getattr(kind, name), counter))

    def _counted(self, function, counter):
        def counted(*arguments):
            setattr(self, counter, getattr(self, counter) + 1)
            return function(*arguments)

        return counted

    def run(self, settings, last=None, marks=(), every=1e9, alone=False, **options):
        """`alone` is for a trial that has started before any of its stages was stored."""
        config, self.steps, self.scores = resolve(settings), 0, 0
        own = [*places(config, 0, tiny.data_for(config)).values()]
        saved = [] if alone else self.files.for_trial(config, 0, tiny.data_for(config))
        stages = StoredStages(saved, own + [Place(own[0].key, steps) for steps in marks])
        share = partial(self.files.save, trial_id="0")
        saving = Checkpoints(every, self.checkpoints.append, lambda _: None, last, stages=stages, share=share)
        return tiny.result(settings, checkpoints=saving, **options)

    def check(self, settings, **options):
        """The steps that it took."""
        alone = tiny.result(settings, threads=options.get("threads", 1))
        assert figures(self.run(settings, **options)) == figures(alone)
        return self.steps


@pytest.fixture
def shelf(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Shelf(tmp_path, monkeypatch)


@pytest.mark.parametrize("name", BUILT_IN["method"])
def test_every_method_shares_what_it_declares(shelf, name):
    settings = tiny.applying(BASE | {"method": {"name": name, **QUICK.get(name, {})}})
    method = resolve(settings).definition("method")
    shelf.run(BASE | {"domains": ["a", "b", "c", "d"]})
    shelf.run(settings | {"domains": ["a", "grey"]})
    first = 0 if name in ("fixfirst", "untrained") else 2
    if method.ordered:
        assert method.shares_beginnings
        assert shelf.steps == first + 2 * (name not in ("sequential", "untrained"))
    steps = shelf.check(settings)
    if method.ordered:
        assert steps == (6 if method.counts_domains else first)
    assert shelf.check(settings | {"eval_tasks": 3, "eval_shots": 1, "unseen": ["c"], "forward": True}) == 0


def test_a_shorter_sequence_and_known_accuracies_cost_nothing(shelf):
    settings = BASE | {"method": "lwf", "trunk_norm": "shared_bn", "augment": "crop"}
    shelf.run(settings)
    assert (shelf.check(settings | {"domains": ["a", "grey"]}), shelf.scores) == (0, 0)
    assert (shelf.check(settings | {"unseen": ["c"]}), shelf.scores) == (0, 2)
    assert (shelf.check(settings | {"domains": ["a", "grey", "c"]}), shelf.scores) == (2, 6)


@pytest.mark.parametrize(
    "settings",
    [
        tiny.TASKS | {"meta_batch": 1, "length": 1, "eval_runs": 1},
        tiny.on(tiny.RESNET | {"dropout": 0.2}, tiny.TASKS | {"meta_batch": 1, "length": 1, "eval_runs": 1}),
        BASE | {"domains": ["a"], "method": "er"},
        tiny.on(tiny.RESNET | {"dropout": 0.2}, BASE | {"domains": ["a"]}),
    ],
    ids=["tasks", "tasks with dropout", "one domain", "one domain with dropout"],
)
def test_more_steps_take_the_added_steps_only(shelf, settings):
    shelf.run(settings | {"steps": 7}, marks=[3])
    assert shelf.check(settings | {"steps": 12}) == 5
    assert shelf.check(settings | {"steps": 3, "eval_queries": 1}) == 0


def test_unequal_domains_share_as_far_as_their_lengths_agree_and_routing_repeats_no_training(shelf):
    settings = BASE | {"method": {"name": "der", "memory_size": 2, "replay_tasks": 1}, "eval_tasks": 1}
    shelf.run(settings)
    assert shelf.check(settings | {"domain_steps": {"b": 3}}) == 3
    assert shelf.check(settings | {"domain_steps": {"a": 3}}) == 1 + 4
    assert (shelf.check(settings | {"test_domain": "hidden"}), shelf.scores) == (0, 12)


def test_with_hidden_boundaries_only_streams_of_one_length_share_their_beginning(shelf):
    settings = BASE | {"method": {"name": "der", "memory_size": 2, "replay_tasks": 1}, "eval_tasks": 1}
    settings |= {"boundaries": "hidden", "schedule": "cosine"}
    shelf.run(settings)
    assert shelf.check(settings | {"domains": ["a", "c"], "domain_steps": {"c": 4}}) == 4
    assert shelf.check(settings | {"domains": ["a", "grey"]}) == 4


def test_a_schedule_makes_each_number_of_steps_a_training_of_its_own(shelf):
    shelf.run(tiny.TASKS | {"schedule": "cosine"})
    assert shelf.check(tiny.TASKS | {"schedule": "cosine", "steps": 3}) == 3
    assert shelf.check(tiny.TASKS | {"schedule": "cosine", "eval_length": 2}) == 0


def test_the_rate_and_the_gaps_of_scoring_share_the_training(shelf):
    settings = tiny.TASKS | {"inner.rates": "learned", "meta_batch": 1, "length": 2, "eval_runs": 1}
    first = shelf.run(settings)
    for change in ({"eval_lr_scale": 3}, {"score_every": 2}):
        assert shelf.check(settings | change) == 0
        assert shelf.run(settings | change).scores != first.scores
    assert shelf.check(settings | {"inner.ewc": 1}) == 2


def test_any_other_setting_trains_anew():
    def line(settings, seed=0):
        config = resolve(settings)
        return next(iter(places(config, seed, tiny.data_for(config)).values()))

    changes = {
        "lr": 0.1,
        "shots": 1,
        "heads": "shared",
        "bn_eval": "batch",
        "weight_decay": 1,
        "learner": "r2d2",
    }
    changes |= {"domains": ["b"], "augment": "flip", "precision": "bf16", "method": "mer", "image_size": 10}
    changes |= {"boundaries": "hidden"}
    lines = [line(BASE), line(BASE, 1), *(line(BASE | {key: value}) for key, value in changes.items())]
    assert len({*lines}) == len(lines)


def test_stages_of_other_threads_or_with_damage_are_not_used(shelf, tmp_path):
    shelf.run(BASE, threads=2)
    moved = shelf.checkpoints[0]
    assert len(shelf.run(BASE, last=moved).provenance["stages"]) == 2  # and it adds none
    assert shelf.check(BASE) == 6
    for path in tmp_path.glob("runs/stages/*/*"):
        path.write_bytes(path.read_bytes().replace(b"1", b"2"))
    assert (shelf.check(BASE), shelf.check(BASE)) == (6, 0)


def test_a_trial_resumed_at_any_moment_ends_alike_with_any_stages_stored(shelf, tmp_path):
    settings = BASE | {"method": "er", "forward": True, "domains": ["a", "b"]}
    whole = shelf.run(settings, every=0)
    for number, last in enumerate([*shelf.checkpoints]):
        (tmp_path / "runs/stages" / whole.provenance["stages"][number % 4]).unlink(missing_ok=True)
        assert figures(shelf.run(settings, last=last)) == figures(whole)
    assert shelf.check(settings | {"eval_tasks": 1}) in (0, 2, 4)


MINE = """
    TABLE = torch.ones(3)
    class Scale(torch.nn.Module):
        def forward(self, x):
            return x * TABLE[0]
    class Mine(seqml.Method):
        {declared}
        class Options(seqml.MethodOptions):
            weight: float = 1.0
        def setup(self):
            self.teacher, self.table, self.scale, self.noise = None, TABLE, Scale(), torch.rand(())
            {setup}
        def loss(self, batch):
            loss = self.scale(self.learner.loss(batch)) * (1 + self.noise * torch.rand(()))
            if self.teacher:
                drift = self.logits(batch) - self.teacher.logits(batch)
                loss = loss + self.options.weight * drift.square().mean()
            return loss
        def end_domain(self):
            self.teacher = self.snapshot()
        def report(self):
            return dict(norm=self.trunk.norm())
        def metrics(self):
            return dict(heads=len(self.teacher.tensors))
"""
PROMISE = "shares_beginnings = True"


def mine(folder, declared="", setup="", more=""):
    text = textwrap.dedent(MINE.format(declared=declared, setup=setup)) + textwrap.indent(more, "    ")
    return tiny.own_method(folder, text) | BASE


def test_a_users_method_shares_only_whole_trainings_whatever_its_comments_and_name(shelf, tmp_path):
    shelf.run(BASE)
    settings = mine(tmp_path)
    assert shelf.check(settings) == 6
    assert shelf.check(settings | {"domains": ["a", "grey", "c"]}) == 6
    text = (tmp_path / "mine.py").read_text()
    (tmp_path / "other.py").write_text('"""Better."""\n' + text.replace("x):", "x):  # a note\n"))
    assert (shelf.check(settings | {"method": "other:Mine"}), shelf.scores) == (0, 0)
    assert shelf.check(settings | {"method": "other:Mine", "eval_tasks": 1}) == 0
    (tmp_path / "other.py").write_text(text.replace("1 + self", "2 + self"))
    assert shelf.check(settings | {"method": "other:Mine"}) == 6


def test_a_users_method_shares_the_beginnings_that_it_promises(shelf, tmp_path):
    settings = mine(tmp_path, PROMISE)
    assert shelf.check(settings | {"domains": ["a", "grey"]}) == 4
    assert shelf.check(settings) == 2
    assert shelf.check(settings | {"method.weight": 2}) == 6


def test_the_name_of_an_options_file_follows_the_file(shelf, tmp_path):
    text = """
    import pathlib
    class Mine(seqml.Method):
        class Options(seqml.MethodOptions):
            table: pathlib.Path
        def setup(self):
            self.name = str(self.options.table)
        def end_domain(self):
            self.table = np.loadtxt(self.name)
    """
    settings = tiny.own_method(tmp_path, text) | BASE | {"domains": ["a"]}
    (tmp_path / "here").mkdir()
    (tmp_path / "here/table.txt").write_text("1 2")
    shelf.run(settings | {"method.table": "here/table.txt"})
    (tmp_path / "here").rename(tmp_path / "there")
    assert shelf.check(settings | {"method.table": "there/table.txt"}) == 0


def test_a_subclass_of_a_method_that_counts_domains_counts_them_too(shelf, tmp_path):
    text = "import seqml.methods.ucb\nclass Mine(seqml.methods.ucb.UCB):\n    shares_beginnings = True"
    settings = tiny.own_method(tmp_path, text) | BASE | {"method.samples": 1, "steps": 1}
    shelf.run(settings | {"domains": ["a"]})
    assert shelf.check(settings | {"domains": ["a", "b"]}) == 2


def test_a_subclass_inherits_no_declaration(shelf, tmp_path):
    shelf.run(BASE | {"method": "er"})
    text = "class Mine(seqml.methods.er.ER):\n    def steps(self): return len(self.config.domains)"
    settings = tiny.own_method(tmp_path, text) | BASE
    assert (shelf.check(settings | {"domains": ["a", "grey"]}), shelf.check(settings)) == (4, 9)


@pytest.mark.parametrize(
    ("declared", "setup", "more", "change"),
    [
        ("", "", "def scoring(self, domain):\n    return domain, torch.rand(2, 4)", {"forward": True}),
        ("", "self.noise *= self.config.eval_tasks", "", {"eval_tasks": 3}),
        ("", "self.noise *= getattr(self.config, 'eval_' + 'shots')", "", {"eval_shots": 1}),
        ("", "self.noise *= len(self.learner.config.unseen)", "", {"unseen": ["c"]}),
    ],
    ids=[
        "scoring draws numbers",
        "reads an evaluation key",
        "computes its name",
        "reads it from the learner",
    ],
)
def test_code_that_would_give_other_figures_trains_again(shelf, tmp_path, declared, setup, more, change):
    settings = mine(tmp_path, declared, setup, more)
    shelf.run(settings)
    assert shelf.check(settings | change) >= 4


NET = """
import numpy as np, torch
def count(n):
    yield from range(n, 999)
RNG = np.random.default_rng(0)
class Net(torch.nn.Sequential):
    def __init__(self):
        super().__init__(torch.nn.Flatten(), torch.nn.Linear(243, 4))
        self.rng, self.parts = torch.Generator().manual_seed(0), [self[1], self[1].weight]
        self.register_buffer("seen", torch.zeros(0))
        self.factors = FACTORS
    def forward(self, x):
        if self.training:
            {}
        return super().forward(x)
def net():
    return Net()
"""


@pytest.mark.parametrize("base", [tiny.TASKS | {"length": 1, "eval_runs": 1}, BASE | {"domains": ["a"]}])
@pytest.mark.parametrize(
    ("line", "steps"),
    [
        ("x, self.last = x * torch.rand(()), x.shape", 1),
        ("x = x * RNG.random()", 1),
        ("x = x * torch.rand((), generator=self.rng)", 1),
        ("x = x * next(self.factors)", 3),
        ("self.seen = torch.cat([self.seen, x.mean()[None]]); x = x / len(self.seen)", 1),
    ],
)
def test_a_backbones_state_comes_back_or_it_trains_again(shelf, tmp_path, base, line, steps):
    (tmp_path / "net.py").write_text(
        NET.format(line).replace("FACTORS", "count(1)" if "next" in line else "None")
    )
    shelf.run(settings := tiny.on("net:net", base))
    assert shelf.check(settings | {"steps": 3}) == steps


@pytest.mark.parametrize(
    ("ending", "steps"),
    [
        ("self.network.module.register_forward_hook(lambda layer, x, y: 2 * y)", 4),
        ("from late import Late; self.late = Late()", 2),
    ],
)
def test_what_a_method_adds_late_comes_back_or_it_trains_again(shelf, tmp_path, ending, steps):
    (tmp_path / "late.py").write_text("import torch\nclass Late(torch.nn.Identity): ...")
    text = f"class Mine(seqml.Method):\n    {PROMISE}\n    def end_domain(self): {ending}"
    settings = tiny.on(tiny.RESNET, tiny.own_method(tmp_path, text) | BASE)
    shelf.run(settings | {"domains": ["a", "grey"]})
    assert shelf.check(settings) == steps


def test_new_evaluation_keys_repeat_no_fisher_estimate(shelf, monkeypatch):
    settings = BASE | {"method": "ewc", "method.fisher_tasks": 2}
    first = shelf.run(settings)
    monkeypatch.setattr("seqml.methods.ewc.EWC.fisher", pytest.fail)
    again = shelf.run(settings | {"eval_shots": 1, "unseen": ["c"], "forward": True})
    assert (shelf.steps, again.weights, again.curves) == (0, first.weights, first.curves)
    assert again.metrics["cost.compute"] == first.metrics["cost.compute"]


def test_a_methods_own_step_runs_on_the_first_domain_whatever_it_declares(shelf, tmp_path):
    text = """
    class Mine(seqml.Method):
        plain_first_domain = True
        updates = 0
        def update_trunk(self, gradient):
            self.updates += 1
            super().update_trunk(gradient)
        def metrics(self):
            return {"updates": self.updates}
    """
    shelf.run(BASE)
    assert shelf.run(tiny.own_method(tmp_path, text) | BASE).metrics["updates"] == 6


def test_no_method_gets_the_scores_of_another_whose_passes_have_changed_the_backbone(shelf, tmp_path):
    counting = (
        "self.passes = getattr(self, 'passes', 0) + 1\n        x = x.sin() * getattr(self, 'passes', 1) ** 3"
    )
    (tmp_path / "net.py").write_text(NET.format(counting).replace("FACTORS", "None"))
    settings = tiny.on("net:net", BASE)
    shelf.run(settings | {"method": "ewc", "method.fisher_tasks": 9})
    shelf.check(settings)
    assert shelf.scores == 12


def test_training_that_does_not_repeat_is_taken_from_one_chain_of_stages(shelf, tmp_path):
    text = f"""
    class Mine(seqml.Method):
        {PROMISE}
        def step(self):
            self.trunk.detach().add_(random.SystemRandom().random() * torch.randn_like(self.trunk))
            return super().step()
    """
    settings = tiny.own_method(tmp_path, text) | BASE | {"eval_tasks": 20}
    orders = [settings | {"domains": ["a", second]} for second in ("b", "grey")]
    firsts = [shelf.run(order, alone=True) for order in orders]
    assert firsts[0].provenance["stages"][0] != firsts[1].provenance["stages"][0]
    for order, first in zip(orders, firsts, strict=True):
        again = shelf.run(order | {"unseen": ["c"]})
        assert (shelf.steps, again.scores["matrix"], again.weights) == (
            0,
            first.scores["matrix"],
            first.weights,
        )
        assert again.provenance["stages"] == first.provenance["stages"]


def test_a_resumed_trial_remembers_that_it_has_read_an_evaluation_key(shelf, tmp_path):
    text = """
    class Mine(seqml.Method):
        def begin_domain(self):
            self.rate = 0.01 * self.config.eval_shots if self.domain else None
        def update_trunk(self, gradient):
            self.descend("trunk", self.trunk, gradient, self.rate)
    """
    settings = tiny.own_method(tmp_path, text) | BASE | {"domains": ["a", "b"]}
    shelf.run(settings, every=0)
    shelf.run(settings, last=next(saved for saved in shelf.checkpoints if saved.fraction > 0.6))
    assert shelf.check(settings | {"eval_shots": 1}) == 2


def test_a_trial_resumed_in_its_scoring_neither_takes_nor_stores_a_stage(shelf, tmp_path):
    noise = "x = x + np.random.default_rng().random() * torch.randn_like(x)"
    (tmp_path / "net.py").write_text(NET.format(noise).replace("FACTORS", "None"))
    settings, saved = tiny.on("net:net", tiny.TASKS | {"length": 1}), []
    own = tiny.result(settings, checkpoints=Checkpoints(0, saved.append, pytest.fail))
    assert "stages" not in shelf.run(settings, last=saved[-1]).provenance
    assert shelf.run(settings).weights != own.weights
    assert figures(shelf.run(settings, last=saved[-1])) == figures(own)


def test_a_stage_is_of_no_use_without_the_arrays_of_those_before_it(shelf, tmp_path):
    names = shelf.run(BASE).provenance["stages"]
    (tmp_path / "runs/stages" / names[2]).unlink()
    assert (shelf.check(BASE | {"eval_tasks": 3}), shelf.check(BASE | {"eval_tasks": 4})) == (4, 0)


def test_a_diverged_beginning_is_not_saved(shelf):
    settings = tiny.TASKS | {"lr": 1e30, "inner_lr": 1e30, "steps": 9}
    assert shelf.run(settings, marks=[4]).status == "diverged"
    assert shelf.run(settings | {"steps": 4}).error.endswith("by step 4")
    assert shelf.steps == 4


def test_the_passes_of_a_methods_setup_count_once(shelf, tmp_path):
    text = """
        class Mine(seqml.Method):
            def setup(self):
                self.snapshot().logits(self.sample(1, domain=1, stream="method"))
    """
    plain, settings = shelf.run(BASE).metrics, tiny.own_method(tmp_path, text) | BASE
    for own in shelf.run(settings).metrics, shelf.run(settings | {"eval_tasks": 1}).metrics:
        assert (own["cost.compute"] - plain["cost.compute"], own["cost.memory"]) == (15, 56)
