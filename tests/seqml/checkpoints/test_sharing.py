"""A trial that starts from stored stages has the bits of one that is computed alone."""

import textwrap
from functools import partial

import pytest
from seqml.protocols.run import TrainingLog

from seqml.errors import InputError
from seqml.plugins.registry import BUILT_IN
from seqml.protocols import domains
from seqml.protocols.resolving import resolve
from seqml.runtime.stages import SavedStage, stages
from seqml.runtime.trial import Checkpoints
from tests import tiny
from tests.seqml.checkpoints.test_resume import figures
from tests.seqml.methods.test_every_method import QUICK
from tune.storage.stage_files import MOST_SCORES, StageFiles
from tune.storage.store import Store

BASE = tiny.DOMAINS | {"steps": 2, "eval_tasks": 2, "meta_batch": 1, "image_size": 9}


class Shelf:
    """Runs trials on one store, and counts the steps and the accuracies of the latest."""

    def __init__(self, folder, monkeypatch):
        self.files, self.checkpoints = StageFiles(Store(folder / "runs")), []
        add, accuracy = TrainingLog.add, domains.accuracy

        def step(log, loss, step, steps, weights, point):
            self.steps += weights != ()
            add(log, loss, step, steps, weights, point)

        def score(*arguments):
            self.scores += 1
            return accuracy(*arguments)

        monkeypatch.setattr(TrainingLog, "add", step)
        monkeypatch.setattr(domains, "accuracy", score)

    def run(self, settings, last=None, marks=(), every=1e9, **options):
        config, self.steps, self.scores = resolve(settings), 0, 0
        own = stages(config, 0, tiny.data_for(config))
        wanted = [stage.place for stage in own] + [(own[0].line, steps) for steps in marks]
        offer, share = Offer(self.files.for_trial(own), wanted), partial(self.files.save, trial_id="0")
        saving = Checkpoints(every, self.checkpoints.append, lambda _: None, last, offer=offer, share=share)
        return tiny.result(settings, checkpoints=saving, **options)

    def check(self, settings, **options):
        """The steps that it took."""
        self.steps = self.scores = 0
        alone = tiny.result(settings, threads=options.get("threads", 1))
        assert figures(self.run(settings, **options)) == figures(alone)
        return self.steps


@pytest.fixture
def shelf(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Shelf(tmp_path, monkeypatch)


@pytest.mark.parametrize("name", BUILT_IN["method"])
@pytest.mark.slow
def test_every_method_shares_what_it_declares(shelf, name):
    settings = BASE | {"method": {"name": name, **QUICK.get(name, {})}}
    method = resolve(settings).definition("method")
    shelf.run(BASE | {"domains": ["a", "b", "c", "d"]})
    shelf.run(settings | {"domains": ["a", "grey"]})
    first = 0 if name == "fixfirst" else 2
    if method.ordered:
        assert method.shares_beginnings
        assert shelf.steps == first + 2 * (not method.plain_first_domain)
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
        BASE | {"domains": ["a"], "method": "block-lr"},
        tiny.on(tiny.RESNET | {"dropout": 0.2}, BASE | {"domains": ["a"]}),
    ],
    ids=["tasks", "tasks with dropout", "one domain", "one domain with dropout"],
)
def test_more_steps_take_the_added_steps_only(shelf, settings):
    shelf.run(settings | {"steps": 7}, marks=[3])
    assert shelf.check(settings | {"steps": 12}) == 5
    assert shelf.check(settings | {"steps": 3, "eval_queries": 1}) == 0


def test_a_schedule_makes_each_number_of_steps_a_training_of_its_own(shelf):
    shelf.run(tiny.TASKS | {"schedule": "cosine"})
    assert shelf.check(tiny.TASKS | {"schedule": "cosine", "steps": 3}) == 3
    assert shelf.check(tiny.TASKS | {"schedule": "cosine", "eval_length": 2}) == 0


def test_any_other_setting_trains_anew():
    def line(settings, seed=0):
        config = resolve(settings)
        return stages(config, seed, tiny.data_for(config))[0].line

    changes = {
        "lr": 0.1,
        "shots": 1,
        "heads": "shared",
        "bn_eval": "batch",
        "weight_decay": 1,
        "learner": "r2d2",
    }
    changes |= {"domains": ["b"], "augment": "flip", "precision": "bf16", "method": "mer", "image_size": 10}
    lines = [line(BASE), line(BASE, 1), *(line(BASE | {key: value}) for key, value in changes.items())]
    assert len({*lines}) == len(lines)


def test_stages_of_other_threads_or_with_damage_are_not_used(shelf, tmp_path):
    shelf.run(BASE, threads=2)
    moved = shelf.checkpoints[0]
    assert len(shelf.run(BASE, last=moved).provenance["stages"]) == 1  # and it adds none
    assert shelf.check(BASE) == 6
    for path in tmp_path.glob("runs/stages/*/*"):
        path.write_bytes(path.read_bytes().replace(b"1", b"2"))
    assert (shelf.check(BASE), shelf.check(BASE)) == (6, 0)


def test_a_trial_resumed_at_any_moment_ends_alike_with_any_stages_stored(shelf, tmp_path):
    settings = BASE | {"method": "er", "forward": True, "domains": ["a", "b"]}
    whole = shelf.run(settings, every=0)
    for number, last in enumerate([*shelf.checkpoints]):
        (tmp_path / "runs/stages" / whole.provenance["stages"][number % 2]).unlink(missing_ok=True)
        assert figures(shelf.run(settings, last=last)) == figures(whole)
    assert shelf.check(settings | {"eval_tasks": 1}) in (0, 2)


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
            return dict(heads=len(self.teacher))
"""
BOTH = "shares_stage_cache = plain_first_domain = True"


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


def test_a_users_method_shares_what_it_declares_and_adds_nothing_to_the_built_in_lines(shelf, tmp_path):
    settings = mine(tmp_path, BOTH)
    assert shelf.check(settings | {"domains": ["a", "grey"]}) == 4
    assert shelf.check(settings) == 2
    assert shelf.check(settings | {"method.weight": 2}) == 4
    assert shelf.check(BASE) == 6
    assert shelf.check(mine(tmp_path, BOTH, "self.more = 1")) == 4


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
    text = "import seqml.methods.ucb\nclass Mine(seqml.methods.ucb.UCB):\n    shares_stage_cache = True"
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
        (
            BOTH,
            "self.optimiser = torch.optim.SGD(self.network.trained())",
            "",
            {"domains": ["a", "grey", "c"]},
        ),
    ],
    ids=["scoring draws numbers", "reads an evaluation key", "holds later heads"],
)
def test_code_that_would_give_other_figures_trains_again(shelf, tmp_path, declared, setup, more, change):
    settings = mine(tmp_path, declared, setup, more)
    shelf.run(settings)
    assert shelf.check(settings | change) >= 4


NET = """
import numpy as np, torch
RNG = np.random.default_rng(0)
class Net(torch.nn.Sequential):
    def __init__(self):
        super().__init__(torch.nn.Flatten(), torch.nn.Linear(243, 4))
        self.rng, self.parts = torch.Generator().manual_seed(0), [self[1], self[1].weight]
        self.register_buffer("seen", torch.zeros(0))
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
        ("x = x * RNG.random()", 3),
        ("x = x * torch.rand((), generator=self.rng)", 3),
        ("self.seen = torch.cat([self.seen, x.mean()[None]])", 3),
    ],
)
def test_a_backbone_whose_state_no_stage_restores_trains_again(shelf, tmp_path, base, line, steps):
    (tmp_path / "net.py").write_text(NET.format(line))
    shelf.run(settings := tiny.on("net:net", base))
    assert shelf.check(settings | {"steps": 3}) == steps


@pytest.mark.parametrize(
    "ending",
    [
        "self.network.module.register_forward_hook(lambda layer, x, y: 2 * y)",
        "from late import Late; self.late = Late()",
    ],
)
def test_a_method_whose_state_no_stage_restores_trains_again(shelf, tmp_path, ending):
    (tmp_path / "late.py").write_text("import torch\nclass Late(torch.nn.Identity): ...")
    text = f"class Mine(seqml.Method):\n    shares_stage_cache = True\n    def end_domain(self): {ending}"
    settings = tiny.on(tiny.RESNET, tiny.own_method(tmp_path, text) | BASE)
    shelf.run(settings | {"domains": ["a", "grey"]})
    assert shelf.check(settings) >= 4


def test_a_method_that_may_look_ahead_is_scored_again_on_a_plain_first_domain(shelf, tmp_path):
    ending = "def end_domain(self): self.trunk.detach().div_(len(self.config.domains))"
    text = f"class Mine(seqml.Method):\n    plain_first_domain = True\n    {ending}"
    settings = tiny.own_method(tmp_path, text) | BASE
    shelf.run(settings | {"domains": ["a"]})
    assert (shelf.check(settings), shelf.scores) == (4, 12)


@pytest.mark.parametrize(
    "setup", ["self.trunk.detach().mul_(2)", "self.sample()", "self.head.requires_grad_(False)"]
)
def test_a_first_domain_that_is_not_plain_is_refused(shelf, tmp_path, setup):
    with pytest.raises(InputError, match="declares plain_first_domain, but its setup"):
        shelf.run(mine(tmp_path, BOTH, setup))


def test_the_accuracies_of_a_stage_do_not_pile_up_for_ever(shelf):
    for names in "a", range(MOST_SCORES), "bc", "d":
        shelf.files.save(saved := SavedStage("0", 1, "0", scores={str(name): 1.0 for name in names}), "0")
    assert shelf.files.scores(saved).keys() == {*"bcd"}


def test_a_diverged_beginning_is_not_saved(shelf):
    settings = tiny.TASKS | {"lr": 1e30, "inner_lr": 1e30, "steps": 9}
    assert shelf.run(settings, marks=[4]).status == "diverged"
    assert shelf.run(settings | {"steps": 4}).error.endswith("by step 4")
    assert shelf.steps == 4


def test_the_passes_of_a_methods_setup_are_its_own(shelf, tmp_path):
    text = """
        class Mine(seqml.Method):
            plain_first_domain = True
            def setup(self):
                self.snapshot().logits(self.sample(1, domain=1, stream="method"))
    """
    plain = shelf.run(BASE).metrics
    own = shelf.run(tiny.own_method(tmp_path, text) | BASE).metrics
    assert (shelf.steps, own["cost.compute"] - plain["cost.compute"], own["cost.memory"]) == (4, 15, 56)
