"""torchmeta's data folders, read without torchmeta."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from PIL import Image, ImageOps

from seqml.data.dataset import SPLITS
from seqml.data.source import Sample
from seqml.data.sources.files import reading
from seqml.errors import InputError
from seqml.extras import require

# Its folder for each set, and in that the HDF5 file and the class list of a split.
_FILES = {
    "omniglot": ("omniglot", "data.hdf5", "vinyals_{}_labels.json"),
    "cifar-fs": ("cifar100", "data.hdf5", "cifar-fs/{}_labels.json"),
    "miniimagenet": ("miniimagenet", "{}_data.hdf5", "{}_labels.json"),
    "cub": ("cub", "{}_data.hdf5", "{}_labels.json"),
}


def torchmeta_files(name: str, root: Path) -> list[Path]:
    """The HDF5 file and class list of each split in turn, if `root` is or holds torchmeta's folder."""
    if name in _FILES:
        subfolder, *patterns = _FILES[name]
        for folder in [root / subfolder] + [root] * (root.name == subfolder):
            paths = [folder / pattern.format(split) for split in SPLITS for pattern in patterns]
            if any(path.is_file() for path in paths[::2]):
                return paths
    return []


def read_files(name: str, paths: Sequence[Path]) -> Iterator[Sample]:
    require("hdf5", f"Reading {paths[0]}", "h5py")
    import h5py

    for split, data, labels in zip(SPLITS, paths[::2], paths[1::2], strict=True):
        try:
            with reading(labels):
                keys = json.loads(labels.read_bytes())
            with reading(data), h5py.File(data, "r", locking=False) as file:
                for key in keys:
                    parts = ["datasets", key] if isinstance(key, str) else key
                    for number, row in enumerate(file["/".join(parts)]):
                        image = row.tobytes() if row.ndim == 1 else Image.fromarray(row)
                        if name == "omniglot":
                            image = ImageOps.invert(image)  # torchmeta stores white ink on black.
                        label = "/".join(parts[1:])
                        yield Sample(
                            split, label, image, f"{number} of {label} in {data}", "torchmeta's lists"
                        )
        except InputError:
            raise
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{data} and {labels} are not as torchmeta writes them: {error}.") from error
