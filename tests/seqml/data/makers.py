"""Small data sets in the layouts that users and publishers give them, as {path: bytes}."""

import io
import pickle
import tarfile
import zipfile
import zlib

import numpy as np
from PIL import Image

from seqml.data.catalog import published_split

SPLITS = {"train": ["ant", "bee", "cat"], "val": ["dog", "eel"], "test": ["fox", "gnu"]}


def noise(key, shape=(8, 8, 3)):
    return np.random.default_rng(zlib.crc32(str(key).encode())).integers(0, 256, shape, dtype=np.uint8)


def encode(image, kind="PNG", **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, kind, **options)
    return file.getvalue()


def class_files(classes, prefix="", count=2):
    return {f"{prefix}{label}/{n}.png": encode(noise((label, n))) for label in classes for n in range(count)}


def split_files(splits=SPLITS):
    return {k: v for split, classes in splits.items() for k, v in class_files(classes, f"{split}/").items()}


def write(path, files):
    """A folder, zip or tar, by the ending of `path`. A name that ends in a slash is an empty folder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name, content in files.items():
                archive.writestr(name, content)
    elif path.suffix in (".gz", ".tgz", ".tar"):
        with tarfile.open(path, "w" if path.suffix == ".tar" else "w:gz") as tar:
            for name, content in files.items():
                info = tarfile.TarInfo(name)
                info.size, info.type = len(content), tarfile.DIRTYPE if name[-1] == "/" else tarfile.REGTYPE
                tar.addfile(info, io.BytesIO(content))
    else:
        for name, content in files.items():
            (path / name if name[-1] == "/" else (path / name).parent).mkdir(parents=True, exist_ok=True)
            if name[-1] != "/":
                (path / name).write_bytes(content)
    return path


def contents(dataset):
    """{(split, class): its images' bytes, sorted}."""
    found = {}
    for name, split in dataset.splits.items():
        groups = np.split(split.images, np.cumsum(split.counts)[:-1])
        for label, images in zip(split.classes, groups, strict=True):
            found[name, label] = sorted(image.tobytes() for image in images)
    return found


def published_images(name):
    """Three images for the first and last class of each published split: {(split, class): [pixels]}."""
    images = {}
    for split in SPLITS:
        labels = [label for label, where in published_split(name).items() if where == split]
        for label in {labels[0], labels[-1], *({"F/A-18", "Cessna 172"} & set(labels))}:
            shape = (32, 32) if name == "omniglot" else (32, 32, 3)
            images[split, label] = [noise((label, n), shape) for n in range(3)]
    if name == "omniglot":
        return {key: [(image > 40) * np.uint8(255) for image in group] for key, group in images.items()}
    return images


def expected(name):
    """What `contents` gives for the archives below at 32 pixels."""

    def stored(pixels):
        lossy = name in ("cub", "aircraft")
        return (Image.open(io.BytesIO(encode(pixels, "JPEG"))) if lossy else pixels).tobytes()

    return {key: sorted(map(stored, group)) for key, group in published_images(name).items()}


def archives(name):
    """{archive's file name: its files}, as the set's makers lay them out."""
    rows = [(s, label, n, x) for (s, label), xs in published_images(name).items() for n, x in enumerate(xs)]
    makers = {
        "omniglot": _omniglot,
        "cub": _cub,
        "aircraft": _aircraft,
        "cifar-fs": _cifar,
        "miniimagenet": _miniimagenet,
    }
    return makers[name](sorted(rows, key=lambda row: (row[2], row[1])))


def _omniglot(rows):
    zips = {"images_background.zip": {}, "images_evaluation.zip": {}}
    for _, label, n, pixels in rows:
        part = "images_background" if label < "M" else "images_evaluation"
        zips[f"{part}.zip"][f"{part}/{label}/0001_{n:02d}.png"] = encode(pixels > 0)
    return zips


def _cub(rows):
    files = {f"CUB_200_2011/images/{label}/Bird_{n}.jpg": encode(x, "JPEG") for _, label, n, x in rows}
    extras = {
        "attributes.txt": b"1 bill",
        "CUB_200_2011/parts/parts.txt": b"1 back",
        "CUB_200_2011/README": b"",
    }
    return {"CUB_200_2011.tgz": {"CUB_200_2011/images/": b"", **extras, **files}}


def _aircraft(rows):
    data = "fgvc-aircraft-2013b/data"
    files = {f"{data}/images/{i:07d}.jpg": encode(row[3], "JPEG") for i, row in enumerate(rows)}
    for part, numbers in {"train": [0], "val": [1], "trainval": [0, 1], "test": [2]}.items():
        lines = [f"{i:07d} {label}\n" for i, (_, label, n, _) in enumerate(rows) if n in numbers]
        files[f"{data}/images_variant_{part}.txt"] = "".join(lines).encode()
        files[f"{data}/images_family_{part}.txt"] = b"0000000 Boeing 707\n"
    return {"fgvc-aircraft-2013b.tar.gz": files}


def _cifar(rows):
    names = sorted(published_split("cifar-fs"))
    files = {"cifar-100-python/file.txt~": b""}
    for part, numbers in {"train": [0, 1], "test": [2]}.items():
        chosen = [row for row in rows if row[2] in numbers]
        planes = np.stack([np.concatenate([x[..., c].ravel() for c in range(3)]) for *_, x in chosen])
        content = {b"data": planes, b"fine_labels": [names.index(row[1]) for row in chosen]}
        files[f"cifar-100-python/{part}"] = pickle.dumps(content, 2)
    files["cifar-100-python/meta"] = pickle.dumps({b"fine_label_names": [x.encode() for x in names]}, 2)
    return {"cifar-100-python.tar.gz": files}


def _miniimagenet(rows):
    files = {}
    for split in SPLITS:
        chosen = [row for row in rows if row[0] == split]
        classes = {}
        for number, row in enumerate(chosen):
            classes.setdefault(row[1], []).append(number)
        content = {"image_data": np.stack([row[3] for row in chosen]), "class_dict": classes}
        files[f"mini-imagenet-cache-{split}.pkl"] = pickle.dumps(content, 3)
    return {"mini-imagenet.tar.gz": files}
