"""Peak memory and CPU time to decode generated archives of the two largest published layouts, at full size.

python -m benchmarks.decoding        # needs 6 GB in the temporary folder, and Linux
"""

import io
import multiprocessing
import os
import pickle
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from seqml.data import load
from seqml.data.catalog import published_split

RNG = np.random.default_rng(0)


def aircraft():
    def photo():
        file = io.BytesIO()
        noise = Image.fromarray(RNG.integers(0, 256, (350, 512, 3), dtype=np.uint8))
        noise.resize((1024, 700)).save(file, "JPEG", quality=65)
        return file.getvalue()

    photos, variants = [photo() for _ in range(100)], list(published_split("aircraft"))
    lines = "".join(f"{number:07} {variants[number // 100]}\n" for number in range(10_000))
    for number in range(10_000):
        yield f"fgvc-aircraft-2013b/data/images/{number:07}.jpg", photos[number % 100]
    yield "fgvc-aircraft-2013b/data/images_variant_trainval.txt", lines.encode()


def miniimagenet():
    for part in ("train", "val", "test"):
        labels = [label for label, where in published_split("miniimagenet").items() if where == part]
        images = RNG.integers(0, 256, (600 * len(labels), 84, 84, 3), dtype=np.uint8)
        rows = {label: list(range(600 * n, 600 * n + 600)) for n, label in enumerate(labels)}
        yield f"mini-imagenet-cache-{part}.pkl", pickle.dumps({"image_data": images, "class_dict": rows}, 3)


ARCHIVES = {
    "aircraft": ("fgvc-aircraft-2013b.tar.gz", aircraft),
    "miniimagenet": ("mini-imagenet.tar.gz", miniimagenet),
}


def decode(name, folder):
    began = time.process_time()
    images = sum(len(split.images) for split in load(name, 84, folder).splits.values())
    peak = 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return f"{images:,} images, peak {peak / 1e9:.2f} GB, {time.process_time() - began:.0f} s of CPU"


def main():
    for name, (file, members) in ARCHIVES.items():
        with tempfile.TemporaryDirectory() as folder:
            os.environ["SEQML_CACHE"] = f"{folder}/cache"
            with tarfile.open(Path(folder, file), "w:gz", compresslevel=0) as tar:
                for path, content in members():
                    member = tarfile.TarInfo(path)
                    member.size = len(content)
                    tar.addfile(member, io.BytesIO(content))
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                found = pool.apply(decode, (name, folder))
            print(f"{name}: {Path(folder, file).stat().st_size / 1e9:.2f} GB, {found}", flush=True)


if __name__ == "__main__":
    main()
