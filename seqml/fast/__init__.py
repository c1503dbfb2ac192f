"""How the networks' layers and a method's steps are made fast. Nothing here changes the mathematics."""

import os


def fast_gpu() -> bool:
    """Whether a GPU runs sequences in one pass, steps as CUDA graphs, and layers as fused kernels."""
    return os.environ.get("SEQML_FAST_GPU") == "1"
