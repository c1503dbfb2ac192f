"""Peak memory and CPU time to decode generated data sets. It needs Linux.

python -m benchmarks.decoding                 # the two largest published layouts; 6 GB of temporary files
python -m benchmarks.decoding 60000 600000    # so many tiny images, as a zip with lists, .npz and Parquet
"""

import io
import multiprocessing
import os
import pickle
import sys
import tarfile
import tempfile
import time
import zipfile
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


def pngs(count):
    """Four by four pixels each. A thousand are encoded, and then repeated."""
    files = [io.BytesIO() for _ in range(1000)]
    for file in files:
        Image.fromarray(RNG.integers(0, 256, (4, 4, 3), dtype=np.uint8)).save(file, "PNG")
    return [files[number * 1000 // count].getvalue() for number in range(count)]


def as_zip(path, labels):
    rows = {part: ["filename,label"] for part in ("train", "val", "test")}
    parts = ["train"] * 64 + ["val"] * 16 + ["test"] * 20
    with zipfile.ZipFile(path, "w") as archive:
        for number, (label, content) in enumerate(zip(labels, pngs(len(labels)), strict=True)):
            archive.writestr(f"images/{number:08}.png", content)
            rows[parts[label]].append(f"{number:08}.png,class{label}")
        for part, lines in rows.items():
            archive.writestr(f"{part}.csv", "\n".join(lines))


def as_npz(path, labels):
    np.savez(path, images=RNG.integers(0, 256, (len(labels), 4, 4, 3), dtype=np.uint8), labels=labels)


def as_parquet(path, labels):
    import pyarrow as pa
    import pyarrow.parquet as pq

    images = pa.array({"bytes": content} for content in pngs(len(labels)))
    pq.write_table(pa.table({"image": images, "label": labels}), path, row_group_size=1000)


def decode(name, folder, size):
    began = time.process_time()
    images = sum(len(split.images) for split in load(name, size, folder).splits.values())
    peak = 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return f"{images:,} images, peak {peak / 1e9:.3f} GB, {time.process_time() - began:.0f} s of CPU"


def measure(name, path, size):
    os.environ["SEQML_CACHE"] = str(path.parent / "cache")
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        found = pool.apply(decode, (name, path.parent, size))
    print(f"{path.name}: {path.stat().st_size / 1e9:.2f} GB, {found}", flush=True)


def many(count):
    for file, write in {"set.zip": as_zip, "set.npz": as_npz, "set.parquet": as_parquet}.items():
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder, file), np.arange(count) * 100 // count)
            measure(file, Path(folder, file), 4)


def published():
    for name, (file, members) in ARCHIVES.items():
        with tempfile.TemporaryDirectory() as folder:
            with tarfile.open(Path(folder, file), "w:gz", compresslevel=0) as tar:
                for path, content in members():
                    member = tarfile.TarInfo(path)
                    member.size = len(content)
                    tar.addfile(member, io.BytesIO(content))
            measure(name, Path(folder, file), 84)


if __name__ == "__main__":
    for count in sys.argv[1:]:
        many(int(count))
    if not sys.argv[1:]:
        published()
