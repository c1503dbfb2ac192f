"""Time seqml's training steps and evaluation against a plain PyTorch loop, and against installed peers.

    python -m benchmarks.trials [WORK ...] [--device cuda] [--precision fp32 tf32 bf16] [--threads 1]

Each contender has a process of its own, so that its memory is its own. They take turns, round after round.
On a GPU, "seqml" is the default path and "fast" is seqml with SEQML_FAST_GPU=1.
"""

import argparse
import importlib.util
import multiprocessing
import os
import platform
import statistics
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import torch
import torch.nn.functional as F

from benchmarks.contenders import works
from seqml.torch_flags import torch_settings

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


def entrants(work, device):
    found = {name: each for name, each in works()[work].items() if importlib.util.find_spec(each.needs)}
    if device == "cuda" and "seqml" in found:
        return {"seqml": found["seqml"], "fast": found["seqml"]} | found
    return found


def serve(pipe, work, name, device, precision, threads):
    os.environ["SEQML_FAST_GPU"] = str(int(name == "fast"))
    with torch_settings(threads, tf32=precision != "fp32"):
        call = entrants(work, device)[name].build(device, precision)
        pipe.send(None)
        pipe.recv()
        for _ in range(WARM_UP_CALLS[device]):
            call()
        pipe.send(seconds(lambda: None, device))
        while pipe.recv():
            pipe.send(seconds(call, device))
        pipe.send(peak_bytes(device))


def race(work, options, precision):
    """Each contender's times for a unit of the work, and its peak memory. None if it failed."""
    contenders = entrants(work, options.device)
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
            answers = {}
            for name, pipe in pipes.items():
                with suppress(EOFError, OSError):  # It has printed its error, and the others go on.
                    answers[name] = pipe.send(go_on) or pipe.recv()
            return answers

        for pipe in pipes.values():
            with suppress(EOFError):
                pipe.recv()
        turn(True)
        rounds = [turn(True) for _ in range(options.rounds)]
        peaks = turn(False)
    return {
        name: (contender, [own[name] / contender.share for own in rounds], peaks[name])
        if name in peaks
        else None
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


def row(contender, times, peak, plain, rate):
    median = statistics.median(times)
    ratio = f"{statistics.median(plain[1]) / median:.2f}x" if plain else ""
    share = f"{contender.operations / median / rate:.0%}" if contender.operations else ""
    spread = (max(times) - min(times)) / median
    return f"{1000 * median:11,.2f}{spread:8.0%}{ratio:>10}{peak / 1e9:9.2f}{share:>9}"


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
    failed = False
    for precision in options.precision:
        rate = matrix_rate(options.device, precision, options.threads)
        print(f"\n{precision}: matrix products run at {rate / 1e9:,.0f} GFLOP/s")
        print(
            f"{'work':12}{'by':9}{'median ms':>11}{'spread':>8}{'vs plain':>10}{'peak GB':>9}{'of rate':>9}"
        )
        for work in options.works or works():
            results = race(work, options, precision)
            for name, result in results.items():
                figures = row(*result, results.get("plain"), rate) if result else f"{'failed':>11}"
                print(f"{work:12}{name:9}{figures}", flush=True)
            failed |= None in results.values()
    sys.exit(int(failed))


if __name__ == "__main__":
    main()
