"""Which values come back from a checkpoint, and that they come back exactly."""

import enum
import functools

import numpy as np
import pytest
import torch
from seqml.checkpoints.state import dumps, loads

from seqml.errors import Unsavable


def back(value):
    return loads(dumps({"kept": value}, unshared=True), "cpu")["kept"]


def having(tensor, **attributes):
    for name, value in attributes.items():
        setattr(tensor, name, value)
    return tensor


def hooked(register):
    tensor = torch.ones(2, requires_grad=True)
    register(tensor, print)
    return tensor


def loop():
    items = []
    items += [items, items]
    return items


GRID = torch.arange(48.0).view(2, 3, 4, 2)


@pytest.mark.parametrize(
    "tensor",
    [
        GRID.contiguous(memory_format=torch.channels_last),
        GRID.mT,
        GRID[:, 1, ::2],
        GRID[0, 0, :1, 0],
        GRID[0, 0, :, 0],
        GRID[:0],
        GRID > 5,
        GRID.bfloat16(),
        torch.tensor(3),
        (GRID.double() * 1j).conj(),
        torch.nn.Parameter(GRID.clone(), requires_grad=False),
        having(torch.nn.Parameter(GRID.clone()), grad=-GRID),
    ],
)
def test_a_tensor_comes_back_as_it_was(tensor):
    found = back(tensor)
    assert (type(found), found.requires_grad, vars(found)) == (type(tensor), tensor.requires_grad, {})
    torch.testing.assert_close((found, found.grad), (tensor, tensor.grad), rtol=0, atol=0, check_stride=True)


@pytest.mark.parametrize(
    "value",
    [
        np.float64(0.1),
        np.float32("nan"),
        np.True_,
        np.str_("ab"),
        np.array(2),
        np.array(["a", "bc"]),
        np.asfortranarray(GRID.numpy()),
        GRID.numpy()[::-1, 1, ::2],
        np.frombuffer(b"abcd", ">i2"),
    ],
)
def test_a_numpy_value_comes_back_as_it_was(value):
    def form(x):
        return type(x), x.dtype, x.shape, x.strides, x.flags.writeable, x.tobytes()

    assert form(back(value)) == form(value)


def test_plain_values_come_back_as_they_were():
    value = {1: [True, 1, 1.0, -0.0, float("inf"), 2**200], (None, "\udc80"): (np.zeros((0, 2)), {})}
    assert repr(back(value)) == repr(value)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: enum.IntEnum("Level", "LOW").LOW, "kept is a Level"),
        (lambda: {type("Text", (str,), {})("a"): 1}, "kept's key is a Text"),
        (lambda: GRID.as_subclass(type("Tagged", (torch.Tensor,), {})), "subclass Tagged"),
        (lambda: having(torch.ones(2), note=1), "attributes or hooks"),
        (lambda: hooked(torch.Tensor.register_hook), "attributes or hooks"),
        (lambda: hooked(torch.Tensor.register_post_accumulate_grad_hook), "attributes or hooks"),
        (lambda: torch.ones(2, requires_grad=True) * 2, "carries a graph"),
        (lambda: torch.ones(1).expand(3), "expanded"),
        (lambda: torch.ones(5).unfold(0, 3, 1), "expanded"),
        (lambda: GRID.to_sparse(), "dense"),
        (lambda: np.broadcast_to(1, 3), "share memory"),
        (lambda: np.array([None]), "ndarray of object"),
        (lambda: np.ma.ones(2), "MaskedArray"),
        (lambda: [GRID, GRID.numpy()[1]], r"kept\[0\] and kept\[1\] share"),
        (lambda: [GRID, having(GRID.clone(), grad=GRID[:])], r"kept\[1\].grad share"),
        (loop, "holds itself"),
        (lambda: functools.reduce(lambda inner, _: [inner], range(5000), []), "too deeply"),
        (lambda: 10**5000, "ValueError"),
    ],
)
def test_what_would_not_come_back_is_refused(make, reason):
    with pytest.raises(Unsavable, match=reason):
        back(make())


def test_a_host_tensor_stays_on_the_host_unless_the_whole_trial_was_there():
    assert loads(dumps(GRID, device="meta"), "meta").is_cpu
    assert loads(dumps(GRID, device="cpu"), "meta").is_meta
