"""A CPU that takes a GPU's paths: aligned copies, resident data, batched sequences and replayed steps."""

import gc
from contextlib import contextmanager, nullcontext

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from seqml import devices
from seqml.networks.fast import cuda_graph


class Graph(TorchDispatchMode):
    """Like a CUDA graph: recording changes nothing, and a replay runs the same kernels on the same memory."""

    def __init__(self):
        super().__init__()
        self.kernels, self.overwritten = [], []

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        assert function is not torch.ops.aten._local_scalar_dense.default, "a graph cannot read a value"
        options = options or {}
        if function.is_view or torch.Tag.inplace_view in function.tags:
            return function(*arguments, **options)
        if function._schema.is_mutable:
            self.overwritten.append((arguments[0].detach(), arguments[0].clone()))
        out = function(*arguments, **options)
        self.kernels.append((function, *tree_map_only(torch.Tensor, torch.detach, (arguments, options, out))))
        return out

    def __exit__(self, *error):
        super().__exit__(*error)
        for tensor, before in reversed(self.overwritten):
            tensor.copy_(before)

    def replay(self):
        for function, arguments, options, out in self.kernels:
            for place, new in zip(
                tree_leaves(out), tree_leaves(function(*arguments, **options)), strict=True
            ):
                if place is not None and place.data_ptr() != new.data_ptr():
                    place.copy_(new)


def memory_allocated():
    return sum(x.nbytes for x in gc.get_objects() if type(x) is torch.Tensor)


@contextmanager
def rehearsal():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(devices, "HOSTS", set())
        patch.setattr(cuda_graph, "_side_stream", lambda device: None)
        patch.setattr(torch.cuda, "device", nullcontext)
        patch.setattr(torch.cuda, "CUDAGraph", Graph)
        patch.setattr(torch.cuda, "graph", lambda graph, stream, capture_error_mode: graph)
        patch.setattr(torch.cuda, "memory_allocated", memory_allocated)
        yield
