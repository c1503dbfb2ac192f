"""Time seqml's training steps and evaluation against a plain PyTorch loop, and against installed peers.

    python -m benchmarks.trials [WORK ...] [--device cuda] [--precision fp32 tf32 bf16] [--threads 1]

Each contender has a process of its own, so that its memory is its own. They take turns, round after round.
"""

import argparse
import importlib.util
import multiprocessing
import platform
import statistics
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import torch
import torch.nn.functional as F

from benchmarks.contenders import works
from seqml.trial import torch_settings

TURN_SECONDS = 0.3
WARM_UP_CALLS = {"cpu": 1, "cuda": 4}


def seconds(call, device):
    """The mean time of as many calls as fill a turn."""
    began, calls = time.perf_counter(), 0
    while time.perf_counter() - began < TURN_SECONDS:
        call()
        calls += 1
    if device == "cuda":
        torch.cuda.synchronize()
    return (time.perf_counter() - began) / calls


def peak_bytes(device):
    """A process's peak on a CPU, libraries and data included, or what torch has reserved of a GPU."""
    if device == "cuda":
        return torch.cuda.max_memory_reserved()
    status = Path("/proc/self/status").read_text()
    return 1024 * int(status.partition("VmHWM:")[2].split()[0])


def serve(pipe, work, name, device, precision, threads):
    with torch_settings(threads, tf32=precision != "fp32"):
        call = works()[work][name].build(device, precision)
        pipe.send(None)
        pipe.recv()
        for _ in range(WARM_UP_CALLS[device]):
            call()
        pipe.send(seconds(lambda: None, device))
        while pipe.recv():
            pipe.send(seconds(call, device))
        pipe.send(peak_bytes(device))


def race(work, options, precision):
    """Each contender's times for a unit of the work, and its peak memory."""
    contenders = {
        name: contender
        for name, contender in works()[work].items()
        if name == "plain" or importlib.util.find_spec(name)
    }
    context, pipes = multiprocessing.get_context("spawn"), {}
    with ExitStack() as stack:
        for name in contenders:
            pipes[name], theirs = context.Pipe()
            arguments = (theirs, work, name, options.device, precision, options.threads)
            process = context.Process(target=serve, args=arguments)
            process.start()
            theirs.close()
            stack.callback(process.kill)

        def turn(go_on):
            return {name: pipe.send(go_on) or pipe.recv() for name, pipe in pipes.items()}

        for pipe in pipes.values():
            pipe.recv()
        turn(True)
        rounds = [turn(True) for _ in range(options.rounds)]
        peaks = turn(False)
    return {
        name: (contender, [own[name] / contender.share for own in rounds], peaks[name])
        for name, contender in contenders.items()
    }


def matrix_rate(device, precision, threads):
    """Operations a second in a large product, by BLAS or by the convolution library, whichever is faster."""
    size = 8192 if device == "cuda" else 1536
    a = torch.randn(size, size, device=device, dtype=torch.bfloat16 if precision == "bf16" else torch.float32)
    image = a.view(32, size // 128, 4, size).movedim(-1, 1)
    products = [lambda: a @ a, lambda: F.conv2d(image, a[:, :, None, None])]
    with torch_settings(threads, tf32=precision != "fp32"):
        return 2 * size**3 / min(seconds(product, device) for product in products * 3)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("works", nargs="*", metavar="WORK", help=f"of {', '.join(works())}; by default all")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", nargs="+", choices=["fp32", "tf32", "bf16"], default=["fp32"])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.works) - works().keys():
        parser.error(f"there is no work {min(unknown)!r}")
    machine = torch.cuda.get_device_name() if options.device == "cuda" else platform.machine()
    print(f"{machine}, {psutil.cpu_count()} CPUs, threads: {options.threads}, torch {torch.__version__}")
    for precision in options.precision:
        rate = matrix_rate(options.device, precision, options.threads)
        print(f"\n{precision}: matrix products run at {rate / 1e9:,.0f} GFLOP/s")
        print(
            f"{'work':12}{'by':9}{'median ms':>11}{'spread':>8}{'vs plain':>10}{'peak GB':>9}{'of rate':>9}"
        )
        for work in options.works or works():
            results = race(work, options, precision)
            for name, (contender, times, peak) in results.items():
                median = statistics.median(times)
                print(
                    f"{work:12}{name:9}{1000 * median:11,.2f}{(max(times) - min(times)) / median:8.0%}"
                    f"{statistics.median(results['plain'][1]) / median:9.2f}x{peak / 1e9:9.2f}"
                    f"{contender.operations / median / rate:9.0%}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
