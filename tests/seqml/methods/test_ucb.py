import math

import pytest
import torch
from torch.distributions import Normal

from tests import tiny
from tests.tiny import close


def ucb(options=(), **settings):
    return tiny.domains("ucb", {"samples": 2, **dict(options)}, **settings)


def test_the_initial_distribution():
    method = ucb(filters=32).method
    assert (method.trunk.mean().item(), method.trunk.std().item()) == pytest.approx((0, 0.1), abs=0.005)
    assert (method.rho.mean().item(), method.rho.std().item()) == pytest.approx((-3, 0.1), abs=0.005)


def test_the_objective_agrees_with_stock_distributions():
    method = ucb({"kl_weight": 0.01}).method
    batch, noise, sigma = method.sample(), tiny.random_like(method.trunk), torch.log1p(method.rho.exp())
    theta, zero = method.trunk + sigma * noise, torch.zeros((), dtype=torch.float64)
    prior = (
        0.25 * Normal(zero, 1).log_prob(theta).exp() + 0.75 * Normal(zero, math.exp(-6)).log_prob(theta).exp()
    )
    divergence = (Normal(method.trunk, sigma).log_prob(theta) - prior.log()).sum()
    close(
        method.objective(batch, noise, False),
        0.01 * divergence + 0.05 * method.learner.loss(batch, trunk=theta),
    )


def test_without_noise_or_prior_the_gradient_is_a_twentieth_of_the_ordinary_one():
    method = ucb({"kl_weight": 0}).method
    batch = method.sample()
    (gradient,) = method.gradients(method.objective(batch, torch.zeros_like(method.rho), False), method.trunk)
    close(gradient, 0.05 * method.gradients(method.learner.loss(batch), method.trunk)[0])


def test_the_gradient_of_rho_matches_finite_differences():
    method = ucb({"kl_weight": 0.01}).method
    batch, noise, direction = (
        method.sample(),
        tiny.random_like(method.rho, 1),
        tiny.random_like(method.rho, 2),
    )
    (gradient,) = method.gradients(method.objective(batch, noise, False), method.rho)

    def objective(rho):
        method.rho = rho
        return method.objective(batch, noise, False)

    close(gradient.dot(direction), tiny.slope(objective, method.rho, direction), 1e-6)


def test_a_step_averages_its_draws():
    run = ucb({"samples": 3})
    method = run.method
    batch, noises = tiny.peek(
        run, lambda: (method.sample(), [method.noise(method.rho.shape) for _ in range(3)])
    )
    mean = sum(method.objective(batch, noise, False) for noise in noises) / 3
    expected = method.gradients(mean, method.trunk, method.rho, method.head)
    close(method.step(), mean)
    for name, gradient in zip(("trunk", "rho", "head"), expected, strict=True):
        close(method.moments[name]["m"], 0.1 * gradient)


@pytest.mark.parametrize("domain", [0, 1])
def test_from_the_second_domain_weights_move_in_the_ratio_of_their_sigmas(domain, monkeypatch):
    method = tiny.reach(ucb({"rate_scale": 0.5}), domain).method
    weights, sigma = (method.trunk, method.rho, method.head), method.sigma().detach()
    before = [part.detach().clone() for part in weights]
    monkeypatch.setattr(method, "objective", lambda *_, **__: sum(part.sum() for part in weights))
    method.step()
    method.step()
    rates = (0.5e-3 * sigma, 0.5e-3, 1e-3) if domain else (1e-3, 1e-3, 1e-3)
    for old, new, rate in zip(before, weights, rates, strict=True):
        close(old - new, 2 * rate * torch.ones_like(old), 1e-10)


def test_the_first_draw_of_a_step_updates_the_running_statistics():
    stepped, once = ucb({"samples": 3}).method, ucb({"samples": 3}).method
    stepped.step()
    once.objective(once.sample(), once.noise(once.rho.shape), track=True)
    assert torch.equal(stepped.network.head_stats, once.network.head_stats)
    assert not torch.equal(stepped.network.head_stats, ucb().network.head_stats)
