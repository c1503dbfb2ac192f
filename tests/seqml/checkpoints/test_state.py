"""Which values come back from a checkpoint, that they come back exactly, and that loading runs no code."""

import collections
import datetime
import functools
import os
import pickle
import random
import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.numpy
import torch

from seqml.errors import Unsavable
from seqml.runtime.checkpoints import Checkpoints
from seqml.runtime.packing import Packer
from seqml.runtime.state import State
from tests import tiny

pytestmark = pytest.mark.usefixtures("examples")


def packer(device="cpu", settings=(("protocol", "sine:Sine"), ("width", 1))):
    protocol = tiny.begin(dict(settings)).protocol
    protocol.device = torch.device(device)
    return Packer(protocol)


def back(value, **options):
    own = packer(**options)
    return own.unpack(State.from_bytes(own.pack({"kept": value}).to_bytes()))["kept"]


def having(tensor, **attributes):
    for name, value in attributes.items():
        setattr(tensor, name, value)
    return tensor


def hooked(register):
    tensor = torch.ones(2, requires_grad=True)
    register(tensor, print)
    return tensor


GRID = torch.arange(48.0).view(2, 3, 4, 2)


@pytest.mark.parametrize(
    "tensor",
    [
        GRID.contiguous(memory_format=torch.channels_last),
        GRID.mT,
        GRID[:, 1, ::2],
        GRID[0, 0, :1, 0],
        GRID[:0],
        torch.ones(0),
        GRID > 5,
        GRID.bfloat16(),
        torch.tensor(3),
        torch.ones(1).expand(3),
        (GRID.double() * 1j).conj(),
        having(torch.ones(2), note=1),
        torch.nn.Parameter(GRID.clone(), requires_grad=False),
        having(torch.nn.Parameter(GRID.clone()), grad=-GRID),
    ],
)
def test_a_tensor_comes_back_as_it_was(tensor):
    found = back(tensor)
    assert (type(found), found.requires_grad, vars(found)) == (
        type(tensor),
        tensor.requires_grad,
        vars(tensor),
    )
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
        np.broadcast_to(1, 3),
    ],
)
def test_a_numpy_value_comes_back_as_it_was(value):
    def form(x):
        return type(x), x.dtype, x.shape, x.strides, x.flags.writeable, x.tobytes()

    assert form(back(value)) == form(value)


def test_ordinary_values_come_back_as_they_were():
    value = {1: [True, 1, 1.0, -0.0, float("inf"), 2**200, 1j], (None, "\udc80"): (np.zeros((0, 2)), {3})}
    value["more"] = [
        collections.deque([1], 3),
        collections.defaultdict(list, a=[1]),
        collections.Counter("aab"),
    ]
    value["more"] += [Path("a"), re.compile("a+"), range(3), b"x" * 999, SimpleNamespace(a=1), torch.float16]
    value["more"] += [
        datetime.date(2020, 1, 2),
        functools.partial(torch.relu),
        torch.Size([2]),
        re.IGNORECASE,
        np.float32,
    ]
    assert repr(back(value)) == repr(value)


@pytest.mark.parametrize(
    ("generator", "draw"),
    [
        (random.Random(1), random.Random.random),
        (np.random.default_rng(1), np.random.Generator.random),
        (np.random.RandomState(1), np.random.RandomState.randn),
        (torch.Generator().manual_seed(1), lambda own: torch.rand((), generator=own)),
        (torch.distributions.Normal(1.0, 2.0), lambda own: own.entropy()),
    ],
)
def test_a_generator_goes_on_where_it_was(generator, draw):
    draw(generator)
    assert draw(back(generator)) == draw(generator)


def test_what_shared_its_memory_still_does_and_equal_values_do_not():
    tensor, array, items = torch.zeros(99), np.zeros(99), []
    items.append(items)
    kept = back(
        [tensor, tensor[2:], tensor.numpy(), array, array[::-2], torch.from_numpy(array), tensor.clone()]
    )
    kept[0].add_(1)
    kept[3] += 2
    assert [float(each[-1]) for each in kept] == [1, 1, 1, 2, 2, 2, 0]
    assert (found := back(items))[0] is found


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: GRID.as_subclass(type("Tagged", (torch.Tensor,), {})), "subclass Tagged"),
        (lambda: hooked(torch.Tensor.register_hook), "with hooks"),
        (lambda: hooked(torch.Tensor.register_post_accumulate_grad_hook), "with hooks"),
        (lambda: torch.ones(2, requires_grad=True) * 2, "carries a graph"),
        (lambda: GRID.to_sparse(), "dense"),
        (lambda: np.array([None]), "ndarray of object"),
        (lambda: np.ma.ones(2), "MaskedArray"),
        (lambda: [GRID, GRID[1].numpy()], "share a part of their memory"),
        (lambda: functools.reduce(lambda inner, _: [inner], range(50_000), []), "RecursionError"),
        (lambda: (n for n in range(3)), "generator"),
        (lambda: os.system, "system"),
        (lambda: type("Local", (torch.nn.Module,), {})(), "Local"),
    ],
)
def test_what_would_not_come_back_is_refused(make, reason):
    with pytest.raises(Unsavable, match=reason):
        back(make())


def test_a_host_tensor_stays_on_the_host_unless_the_whole_trial_was_there():
    assert back(GRID, device="meta").is_cpu
    assert packer("meta").unpack(packer().pack({"kept": GRID}))["kept"].is_meta


def test_the_state_of_a_trial_without_a_users_code_can_name_no_module_or_function():
    for value in torch.nn.ReLU(), functools.partial(torch.relu):
        with pytest.raises(pickle.UnpicklingError):
            packer(settings=tiny.TASKS).unpack(packer().pack({"kept": value}))


class Touch:
    def __reduce__(self):
        return os.system, ("touch ran",)


def calling(name, argument):
    """A pickle that calls what the trial knows by this name."""
    return b"P%s\n(V%s\ntR." % (name.encode(), argument.encode())


@pytest.mark.parametrize(
    "pickled",
    [
        pickle.dumps(Touch()),
        calling("posix.system", "touch ran"),
        calling("module 0.system 0 builtin_function_or_method", "touch ran"),
        calling("0:system", "touch ran"),
        calling("0:Popen", "./run.sh"),
        calling("0:subprocess.Popen", "./run.sh"),
        calling("seqml.blank", "subprocess:Popen"),
        calling("seqml.blank", "planted:Net"),
    ],
)
def test_a_checkpoint_from_elsewhere_runs_no_code(tmp_path, monkeypatch, pickled):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("planted.py").write_text("open('ran', 'w')")
    Path("run.sh").write_text("#!/bin/sh\ntouch ran")
    Path("run.sh").chmod(0o755)
    imports = "import subprocess\nfrom os import system\nfrom subprocess import Popen\n"
    text = imports + "class Mine(seqml.Method): ..."
    settings, saved, warnings = tiny.own_method(tmp_path, text) | {"domains": ["a"], "steps": 1}, [], []
    alone = tiny.result(settings, checkpoints=Checkpoints(0, saved.append, pytest.fail))
    last = replace(saved[0], state=State(pickled, (), (), {}).to_bytes())
    result = tiny.result(settings, checkpoints=Checkpoints(1e9, print, warnings.append, last))
    assert "cannot be loaded, so it starts afresh: UnpicklingError" in warnings[0]
    assert result.weights == alone.weights and not Path("ran").exists()


def test_a_state_is_a_file_that_safetensors_reads_and_writes():
    state = State(b"pickled", ("mine",), ("a", "b", "c"), {"b": bytes(range(200)), "a": b""})
    tensors = safetensors.numpy.load(state.to_bytes())
    assert {name: x.tobytes() for name, x in tensors.items()} == {
        "pickle": b"pickled",
        "index": b'[["mine"], ["a", "b", "c"]]',
        **state.arrays,
    }
    assert State.from_bytes(safetensors.numpy.save(tensors)) == state
