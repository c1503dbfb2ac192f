"""What can be checked of the Triton kernels without a GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

triton = pytest.importorskip("triton")

POINTERS = {"images": "*fp32", "which": "*u8", "which_out": "*u8", "shares": "*fp32", "bias": "*fp32"}
NUMBERS = {"count", "places", "group_stride"}
SIZES = {"GROUPS": 5, "FILTERS": 64, "HEIGHT": 84, "WIDTH": 84, "CHANNELS": 3, "TAPS": 32}


@pytest.mark.slow
def test_interpreted_they_agree_with_torch():
    layers = Path(__file__).with_name("test_layers.py")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-m", "not gpu", layers],
        env=os.environ | {"TRITON_INTERPRET": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize(("dtype", "precision"), [("fp32", "ieee"), ("bf16", "tf32")])
@pytest.mark.parametrize("name", ["pool", "spread", "stem", "stem_gradient"])
@pytest.mark.slow
def test_they_compile_for_an_h100(name, dtype, precision, tmp_path, monkeypatch):
    from triton.backends.compiler import GPUTarget

    from seqml.networks.fast import fused, kernels

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    kernel = getattr(kernels, name)
    sizes = SIZES | {"PRECISION": precision, "PLACES": fused.STEM_PLACES, "SIZE": 1024}
    constants = {key: sizes[key] for key in kernel.arg_names if key.isupper()}
    types = POINTERS | dict.fromkeys(NUMBERS, "i32") | dict.fromkeys(constants, "constexpr")
    signature = {key: types.get(key, f"*{dtype}") for key in kernel.arg_names}
    source = triton.compiler.ASTSource(kernel, signature, constants)
    compiled = triton.compile(source, target=GPUTarget("cuda", 90, 32))
    # Tensor cores would round full precision to TF32.
    assert ("mma" in compiled.asm["ptx"]) == (name.startswith("stem") and precision == "tf32")
