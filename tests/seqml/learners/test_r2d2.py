import math

import numpy as np
import torch

from tests import tiny
from tests.tiny import close


def test_the_logits_are_those_of_ridge_regression_solved_over_features():
    run = tiny.begin(tiny.DOMAINS | {"learner": {"name": "r2d2", "ridge": 0.7, "scale": 3}})
    run.network.heads[0].detach()[-2:] = torch.tensor([math.log(2), math.log(5)], dtype=torch.float64)
    rng = np.random.default_rng(0)
    support, query = rng.standard_normal((2, 6, 11)), rng.standard_normal((2, 9, 11))
    targets = np.repeat(np.eye(3), 2, axis=0)
    # Ridge regression is least squares with sqrt(lambda) I appended to the data.
    solved = [
        np.linalg.lstsq(np.vstack([x, 1.4**0.5 * np.eye(11)]), np.vstack([targets, np.zeros((11, 3))]))[0]
        for x in support
    ]
    close(
        run.learner.logits(tiny.episodes(torch.tensor(support), torch.tensor(query))),
        15 * query @ np.array(solved),
    )


def test_the_gradient_reaches_the_trunk_the_ridge_and_the_scale():
    run = tiny.begin(tiny.DOMAINS | {"learner": {"name": "r2d2", "ridge": 1}})
    batch, (trunk, head, *_) = run.method.sample(), run.network.trained()
    g, h = run.method.gradients(run.learner.loss(batch), trunk, head)
    direction = tiny.random_like(trunk)
    close(g @ direction, tiny.slope(lambda w: run.learner.loss(batch, trunk=w), trunk, direction), 1e-5)
    assert h[-2:].abs().min() > 1e-6
