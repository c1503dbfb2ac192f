import pytest
import torch

from benchmarks import plain
from tests import tiny
from tests.tiny import close

FOUR = ["a", "grey", "b", "c"]


def block_lr(options=(), **settings):
    return tiny.domains("block-lr", {"blocks": 2, **dict(options)}, **settings)


def test_it_follows_the_plain_loop():
    options = {"inter_weight": 0.7, "offset": 0.1, "hyper_lr": 1e-5}
    run = block_lr(options, domains=FOUR)
    trunk, heads = tiny.plain_copy(run)
    reference = plain.BlockRates(trunk, 3, blocks=2, **options)

    def draws():
        method, past = run.method, run.method.domain
        batch, memory = method.sample(), [method.memory.of_domain(d, 3) for d in range(past)]
        shifts = run.streams["memory"].integers(1, past, size=past) if past > 1 else []
        others = [(d + shift) % past for d, shift in enumerate(shifts)]
        return batch.support, batch.query, [(heads[m.domain], m.support, m.query) for m in memory], others

    for head in heads:
        reference.begin_domain(head)
        for _ in range(3):
            reference.step(*tiny.peek(run, draws))
            run.advance()
            close(run.method.rates, reference.rates, 1e-10)
        run.advance()
    assert len(run.method.rates.unique()) == 4
    close(run.network.trunk, tiny.vector(trunk))
    close(
        run.network.head_stats,
        torch.stack([torch.stack([h[1].running_mean, h[1].running_var]) for h in heads]),
        1e-7,
    )


@pytest.mark.parametrize("settings", [{}, {"trunk_norm": "shared_bn", "heads": "shared"}], ids=str)
def test_the_hypergradient_is_the_memory_losses_derivative_in_each_rate(settings):
    run = tiny.reach(block_lr({"inter_weight": 1, "memory_bn_update": "none"}, **settings), 2, 1)
    method = run.method
    before, u = method.trunk.detach().clone(), tiny.random_like(method.trunk)

    def memory_loss(rates):
        method.trunk.detach().copy_(before - method.per_weight(rates) * u)
        return tiny.peek(run, method.memory_loss)

    rates = torch.full_like(method.rates, 1e-3)
    expected = [
        tiny.slope(memory_loss, rates, block.view(2, 2), 1e-7) for block in torch.eye(4, dtype=rates.dtype)
    ]
    memory_loss(rates)
    close(method.hypergradient(u).flatten(), torch.stack(expected), 1e-5)


@pytest.mark.parametrize("blocks", [1, 2, 4])
def test_without_a_hyper_rate_it_is_sequential(blocks):
    run = block_lr({"hyper_lr": 0, "blocks": blocks, "memory_bn_update": "none"})
    assert tiny.same_network(tiny.finish(run), tiny.finish(tiny.domains()))


def test_rates_would_rise_if_the_memory_were_the_current_batch(monkeypatch):
    method = tiny.reach(block_lr(), 1).method
    batch = method.sample()
    monkeypatch.setattr(method, "memory_loss", lambda: method.loss(batch))
    (g,) = method.gradients(method.loss(batch), method.trunk)
    parts = method.network.trunk_layout.split(g)
    squares = [
        [
            sum(parts[f"{layer}.{kind}"][block : block + 2].square().sum() for kind in ("kernel", "bias"))
            for block in (0, 2)
        ]
        for layer in range(2)
    ]
    close(method.hypergradient(g), -torch.tensor(squares))


def test_the_offset_alone_switches_the_trunk_off_in_five_steps(monkeypatch):
    run = tiny.reach(block_lr(steps=6), 1)
    assert (run.method.rates == 1e-3).all()
    monkeypatch.setattr(run.method, "memory_loss", lambda: 0 * run.method.trunk.sum())
    for expected in (8e-4, 6e-4, 4e-4, 2e-4, 0, 0):
        run.advance()
        close(run.method.rates, torch.full((2, 2), expected, dtype=torch.float64), 1e-15)


def test_the_hypergradient_is_clipped_before_the_offset_and_rates_stay_in_range(monkeypatch):
    run = tiny.reach(block_lr({"hyper_lr": 5e-5}), 1)
    monkeypatch.setattr(run.method, "hypergradient", lambda u: u.new_tensor([[-99, 99], [-3, 0]]))
    run.advance()
    close(run.method.rates, [[14e-4, 4e-4], [10.5e-4, 9e-4]], 1e-15)
    tiny.reach(run, 2)
    close(run.method.rates, [[20e-4, 0], [11.5e-4, 7e-4]], 1e-15)
    assert run.log.curves["clipped_share"] == [0, 0.5]


def test_a_layers_blocks_sum_to_its_single_block():
    one, four = (tiny.reach(block_lr({"blocks": blocks}), 1).method for blocks in (1, 4))
    u = tiny.random_like(one.trunk)
    close(four.hypergradient(u).sum(1, keepdim=True), one.hypergradient(u))


@pytest.mark.parametrize(("update", "moves"), [("own_domain", True), ("none", False)])
def test_old_heads_keep_their_weights_and_recalibrate_only_if_asked(update, moves):
    run = tiny.reach(block_lr({"memory_bn_update": update}), 1)
    head, stats = run.network.heads[0].detach().clone(), run.network.head_stats[0].clone()
    tiny.finish(run)
    assert torch.equal(run.network.heads[0], head)
    assert torch.equal(run.network.head_stats[0], stats) != moves


@pytest.mark.parametrize("size", [1, 6])
def test_the_memory_is_a_fixed_set_of_training_episodes(size):
    run = block_lr({"memory_tasks": size})
    batches = [run.method.memory.of_domain(1, 3) for _ in range(20)]
    assert {len(batch) for batch in batches} == {min(size, 3)}
    assert len({episode.numpy().tobytes() for batch in batches for episode in batch.query}) == size
    training = {image.tobytes() for image in tiny.dataset("grey", 17).splits["train"].images}
    assert all(
        (255 * image[0]).round().byte().numpy().tobytes() in training for image in batches[0].support[0]
    )
