"""Time the service's status under 20 polling clients, while trials run on every core.

    python -m benchmarks.service [--seeds 20 10000]

Two of the clients also keep the table and the figures current, as open pages do.
"""

import argparse
import os
import re
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import httpx

import tune
from benchmarks.sweeps import REAL

CLIENTS, PAGES, PAUSE_SECONDS, SECONDS = 20, 2, 0.5, 30


def poll(url, token, delay):
    with httpx.Client(headers={"Authorization": f"Bearer {token}"}, timeout=600, trust_env=False) as http:
        time.sleep(delay)
        times, end = [], time.perf_counter() + SECONDS
        while (began := time.perf_counter()) < end:
            http.get(url).raise_for_status()
            times.append(time.perf_counter() - began)
            time.sleep(PAUSE_SECONDS)
        return times


def measure(url, token, seeds):
    client = tune.connect(url, token)
    name = client.submit({"name": f"s{seeds}", "trial": REAL, "seeds": seeds}).name
    while not client.status(name).running:
        time.sleep(1)
    before = client.status(name).counts.done
    with ThreadPoolExecutor(CLIENTS + 2 * PAGES) as pool:
        pages = [
            pool.submit(poll, f"{client.page(name)}/{part}", token, 0)
            for part in ("tables", "figures") * PAGES
        ]
        polls = [
            pool.submit(poll, f"{url}/api/sweeps/{name}", token, number * PAUSE_SECONDS / CLIENTS)
            for number in range(CLIENTS)
        ]
        times = [1000 * seconds for work in polls for seconds in work.result()]
        status = client.status(name)
        for work in pages:
            work.result()
    cuts = statistics.quantiles(times, n=100)
    print(
        f"{seeds:,} trials, {status.counts.running} running, {status.counts.done - before} finished: "
        f"{len(times):,} requests, median {cuts[49]:.0f} ms, 95% {cuts[94]:.0f} ms, "
        f"slowest {max(times):.0f} ms",
        flush=True,
    )
    client.stop(name)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, nargs="+", default=[20, 10_000], help="the sweeps' sizes")
    options, token = parser.parse_args(), secrets.token_hex(16)
    with (
        tempfile.TemporaryDirectory() as out,
        subprocess.Popen(
            [sys.executable, "-m", "tune", "serve", "--port=0", f"--out={out}"],
            env=os.environ | {"SEQML_TOKEN": token},
            stdout=subprocess.PIPE,
            text=True,
        ) as server,
    ):
        try:
            url = re.search(r"http://\S+", server.stdout.readline())[0]
            for seeds in options.seeds:
                measure(url, token, seeds)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
