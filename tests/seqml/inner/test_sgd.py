"""The inner learner sgd and its meta-gradients, against `higher`, finite differences and plain loops."""

import higher
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

from benchmarks import plain
from seqml.rng import generator
from tests import tiny
from tests.seqml.inner import reference
from tests.seqml.inner.reference import flat, labels
from tests.tiny import GROWING, close, some_tasks

HEAD, LEARNED, EWC = {"inner.adapt": "head"}, {"inner.rates": "learned"}, {"inner.ewc": 3}
KEEPS_ALL = {"inner.replay": 100}
SECOND = {"meta_gradient": "second"}


def begin(settings):
    """Learned rates differ from each other, as they would after training."""
    run = tiny.begin(tiny.TASKS | settings)
    for name, part in run.network.layout.split(run.phi).items():
        if name.startswith("rates"):
            part *= 1 + 0.2 * tiny.random_like(part)
    return run


def stock_model(run):
    """The network, the weights that adapt, and their rates. A growing head has all its rows at once."""
    config, named = run.config, run.network.layout.split(run.phi)
    options = config.part_options["inner"]
    head = nn.Linear(16, config.ways * (config.eval_length if config.growing else 1)).double()
    for weights, name in zip(head.parameters(), ("linear.kernel", "linear.bias"), strict=True):
        weights.data = named[name].clone() if name in named else torch.zeros_like(weights)
    model = nn.Sequential(reference.backbone(run), head)
    adapted = list((model if options.adapt == "all" else head).parameters())
    rates = [torch.tensor(options.inner_lr, dtype=torch.float64)] * len(adapted)
    if options.rates == "learned":
        parts = run.network.backbone.layout.split(named["rates.2"]) if options.adapt == "all" else {}
        rates = [x.clone().requires_grad_() for x in (*parts.values(), named["rates.0"], named["rates.1"])]
    return model, adapted, rates


def penalty(strength, fisher, weights, anchor):
    return strength / 2 * (fisher * (flat(weights) - anchor).square()).sum()


@pytest.mark.parametrize("order", ["first", "second"])
@pytest.mark.parametrize(
    "settings",
    [{}, {"objective": "final"} | LEARNED, EWC, KEEPS_ALL, HEAD | LEARNED | EWC | KEEPS_ALL],
    ids=str,
)
def test_the_meta_gradient_is_that_of_higher(settings, order):
    run = begin(settings | {"meta_gradient": order})
    options, tasks, second = run.config.part_options["inner"], some_tasks(run, 1, 3), order == "second"
    (model, adapted, rates), (support,), (query,) = stock_model(run), tasks.support, tasks.query
    fisher, sgd = 0, torch.optim.SGD(adapted, lr=1)

    def loss(images):
        return F.cross_entropy(fast(images), plain.labels(images, 3))

    def weights():
        return list(fast.parameters())[-len(adapted) :]

    def scaled(gradients):
        steps = zip(rates, gradients[-len(adapted) :], strict=True)
        return [*gradients[: -len(adapted)], *(rate * (g if second else g.detach()) for rate, g in steps)]

    def logits_after(t):
        nonlocal fisher
        anchor = flat(weights())
        for _ in range(2):
            total = loss(support[t]) + penalty(options.ewc, fisher, weights(), anchor)
            if options.replay and t:
                # A head remembers embeddings, each of which was normalised with its own task.
                batches = support[:t] if options.adapt == "head" else [support[:t].flatten(0, 1)]
                remembered = torch.cat([fast(images) for images in batches])
                total = total + F.cross_entropy(remembered, plain.labels(support, 3).repeat(t))
            inner.step(total, grad_callback=scaled)
        fisher = fisher + flat(torch.autograd.grad(loss(support[t]), weights(), create_graph=True)).square()
        return lambda i: fast(query[i])

    with higher.innerloop_ctx(model, sgd, copy_initial_weights=False) as (fast, inner):
        expected = reference.objective(run, query, logits_after)
    learned = [*rates[-2:], *rates[:-2]] if options.rates == "learned" else []
    value, gradient = run.meta_gradient(tasks)
    close(value, expected)
    close(gradient, flat(torch.autograd.grad(expected, [*model.parameters(), *learned])))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        LEARNED | EWC | {"inner.replay": 4, "inner.batch": 3},
        HEAD | {"inner.batch": 1},
        GROWING | LEARNED | EWC,
        GROWING | HEAD | LEARNED | EWC | {"inner.replay": 2, "inner.batch": 1, "ways": 1},
        {"backbone": tiny.RESNET, "inner_steps": 1},
    ],
    ids=str,
)
def test_second_order_is_the_slope_of_the_objective(settings, monkeypatch):
    monkeypatch.setattr("seqml.networks.conv.BN_MOMENTUM", 0.0)  # Running statistics count as constants.
    run = tiny.begin(tiny.on(settings.get("backbone", "conv"), tiny.TASKS | settings | SECOND))
    tasks, phi, direction = some_tasks(run, 1, 3), run.phi, tiny.random_like(run.phi)

    def at(point):
        run.protocol.phi = point
        return tiny.peek(run, lambda: run.meta_gradient(tasks))

    phi = phi + 0.01 * tiny.random_like(phi, 1)  # A bias of 0 may lie on a kink.
    close(at(phi)[1] @ direction, tiny.slope(lambda point: at(point)[0], phi, direction, 1e-7), 1e-6)


def test_the_first_order_gradient_of_a_rate_is_minus_the_querys_gradient_times_the_inner_ones():
    run = tiny.begin(tiny.TASKS | LEARNED | {"objective": "final"})
    tasks, (model, *_) = some_tasks(run, 1, 1), stock_model(run)
    start = tiny.vector(model)
    plain.learn_task(model, tasks.support[0, 0], 3, 2, 0.1)
    loss = F.cross_entropy(model(tasks.query[0, 0]), plain.labels(tasks.query, 3))
    outer, inner = flat(torch.autograd.grad(loss, model.parameters())), (start - tiny.vector(model)) / 0.1
    named = run.network.layout.split(run.meta_gradient(tasks)[1])
    close(flat(named[f"rates.{n}"] for n in (2, 0, 1)), -outer * inner)


@pytest.mark.parametrize(
    "settings",
    [tiny.TASKS, *(tiny.on(tiny.RESNET | {"frozen": frozen}, tiny.TASKS) for frozen in (False, True))],
    ids=["conv", "resnet12", "frozen"],
)
def test_without_ewc_replay_or_moving_rates_the_general_path_is_seqfomaml(settings):
    fast, general, learned = (tiny.begin(settings | own) for own in ({}, {}, LEARNED))
    assert fast.lockstep and dict(fast.config.part_options["inner"]).items() >= {("ewc", 0), ("replay", 0)}
    general.protocol.lockstep, tasks = None, some_tasks(fast, 2, 2)
    loss, gradient = fast.meta_gradient(tasks)
    for run in (general, learned):
        own_loss, own = run.meta_gradient(tasks)
        close(own_loss, loss)
        close(own[: len(gradient)], gradient)


def test_reptile_on_one_step_is_the_rate_times_the_support_gradient():
    run = begin({"meta_gradient": "reptile", "inner_steps": 1})
    tasks, (model, *_) = some_tasks(run, 1, 1), stock_model(run)
    loss = F.cross_entropy(model(tasks.support[0, 0]), plain.labels(tasks.support, 3))
    close(run.meta_gradient(tasks)[1], 0.1 * flat(torch.autograd.grad(loss, model.parameters())))


def test_reptile_is_the_mean_change_in_the_weights_and_reads_no_query():
    run = begin({"meta_gradient": "reptile"})
    tasks, ends = some_tasks(run, 2, 3), []
    for sequence in tasks.support:
        model = stock_model(run)[0]
        for support in sequence:
            plain.learn_task(model, support, 3, 2, 0.1)
        ends.append(tiny.vector(model))
    _, gradient = run.meta_gradient(tasks.with_items(tasks.support, tasks.query * torch.nan))
    close(gradient, run.phi - sum(ends) / 2)


@pytest.mark.parametrize(
    "settings",
    [
        {"eval_lr_scale": 0.5},
        HEAD,
        EWC,
        KEEPS_ALL,
        {"inner.batch": 3},
        LEARNED | {"eval_lr_scale": 2},
        GROWING,
        GROWING | HEAD | LEARNED | EWC | KEEPS_ALL,
        GROWING | HEAD | {"inner.batch": 1, "ways": 1},
    ],
    ids=str,
)
def test_scoring_follows_a_plain_loop_that_embeds_at_every_step(settings):
    run = begin(settings)
    config, options, tasks = run.config, run.config.part_options["inner"], reference.first_test_sequence(run)
    (model, adapted, rates), fisher, rng = stock_model(run), 0, generator("inner", "test", 0)
    model.eval()
    model[0][4].bias.register_hook(torch.zeros_like)  # `conv` leaves out a bias that batch norm follows.

    def logits(images):
        return model(images)[:, : config.ways * (t + 1)]

    def loss(images, right):
        return F.cross_entropy(F.pad(logits(images), (0, int(config.growing))), right)

    for t, (support, scored) in enumerate(zip(tasks.support, tiny.scored_logits(run), strict=True)):
        right, anchor = labels(run, support, t), flat(adapted).detach()
        for _ in range(2):
            order = rng.permutation(len(right)) if options.batch else np.arange(len(right))
            for part in order.reshape(-1, options.batch or len(right)):
                total = loss(support[part], right[part]) + penalty(options.ewc, fisher, adapted, anchor)
                if options.replay and t:
                    earlier = torch.cat([labels(run, support, i) for i in range(t)])
                    total = total + loss(tasks.support[:t].flatten(0, 1), earlier)
                for weights, rate, g in zip(adapted, rates, torch.autograd.grad(total, adapted), strict=True):
                    weights.data -= config.eval_lr_scale * rate.detach() * g
        fisher = fisher + flat(torch.autograd.grad(loss(support, right), adapted)).square()
        close(scored, torch.stack([logits(query) for query in tasks.query[: t + 1]]))


def test_each_support_image_so_far_is_as_likely_to_be_in_the_reservoir():
    run, kept, trials = begin(HEAD | {"inner.replay": 3, "inner_steps": 1}), np.zeros(9), 300
    numbered = torch.arange(9.0).double()[:, None].expand(9, 16)
    with run.network.using(run.phi, np.random.default_rng(0)) as inner:
        for _ in range(trials):
            state = inner.start()
            for inputs in numbered.split([4, 5]):
                state = inner.learn(state, inputs, inputs[:, 0].long() % 3)
            numbers = [int(x[0]) for x, _ in state["memory"]]
            assert len({*numbers}) == 3 and [label for _, label in state["memory"]] == [
                n % 3 for n in numbers
            ]
            kept[numbers] += 1
    assert abs(kept / trials - 1 / 3).max() < 3 * np.sqrt(2 / 9 / trials)
