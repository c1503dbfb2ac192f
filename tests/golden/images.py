"""The released store's data. It is drawn at the trials' size, so no release of Pillow changes its pixels."""

import numpy as np
from PIL import Image


def write_images(folder):
    rng = np.random.RandomState(0)
    for name in ("ash", "birch"):
        for split in ("train", "val", "test"):
            for number in range(4):
                path = folder / name / split / f"{split}{number}"
                path.mkdir(parents=True)
                ground = rng.randint(120, size=(8, 8, 3))
                for image in range(5):
                    pixels = ground + rng.randint(130, size=(8, 8, 3))
                    Image.fromarray(pixels.astype(np.uint8)).save(path / f"{image}.png")
