import numpy as np
import pytest
from PIL import Image

from seqml.data import load
from seqml.errors import InputError
from tests.seqml.data.makers import encode, noise, write

COLOUR = noise("colour")
GREY = noise("grey", (8, 8))


def loaded(tmp_path, content, size=8):
    write(tmp_path / "mine", {f"{split}/{split}-class/0.png": content for split in ("train", "val", "test")})
    return load("mine", size, tmp_path).splits["train"].images[0]


def paletted():
    image = Image.fromarray(np.arange(64, dtype=np.uint8).reshape(8, 8))
    image.putpalette(COLOUR.tobytes())
    return image


@pytest.mark.parametrize(
    ("content", "pixels"),
    [
        (encode(COLOUR, "BMP"), COLOUR),
        (encode(COLOUR, "PPM"), COLOUR),
        (encode(COLOUR, "WEBP", lossless=True), COLOUR),
        (encode(paletted()), COLOUR),
        (encode(paletted(), "GIF"), COLOUR),
        (encode(Image.fromarray(COLOUR).convert("RGBA")), COLOUR),
        (encode(Image.frombytes("CMYK", (8, 8), np.dstack([~COLOUR, 0 * GREY]).tobytes()), "TIFF"), COLOUR),
        (encode(GREY), GREY),
        (encode(np.dstack([GREY] * 3)), GREY),
        (encode(Image.fromarray(GREY).convert("LA")), GREY),
        (encode(GREY.astype(np.uint16) * 257), GREY),
        (encode(GREY.astype(np.uint16) * 257, "PPM"), GREY),
        (encode(GREY.astype(np.float32) / 255, "TIFF"), GREY),
        (encode(GREY > 128), (GREY > 128) * 255),
    ],
    ids=lambda value: "",
)
def test_every_mode_gives_the_pixels_it_shows(tmp_path, content, pixels):
    np.testing.assert_array_equal(loaded(tmp_path, content), np.atleast_3d(pixels))


def test_a_cmyk_jpeg_is_not_inverted(tmp_path):
    red = encode(Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "JPEG")
    np.testing.assert_allclose(loaded(tmp_path, red)[4, 4], [255, 0, 0], atol=2)


def test_transparency_shows_white(tmp_path):
    ink = np.dstack([np.zeros((8, 8, 3), np.uint8), GREY])
    np.testing.assert_array_equal(loaded(tmp_path / "alpha", encode(ink))[..., 0], 255 - GREY)
    keyed = loaded(tmp_path / "palette", encode(paletted(), transparency=0))
    assert keyed[0, 0].tolist() == [255] * 3
    np.testing.assert_array_equal(keyed[1:], COLOUR[1:])


@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_orientation_is_applied(tmp_path, orientation, turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    np.testing.assert_array_equal(loaded(tmp_path, encode(np.rot90(COLOUR, turns), exif=exif)), COLOUR)


@pytest.mark.parametrize("content", [encode(GREY.astype(np.float32), "TIFF"), encode(GREY.astype(np.uint16))])
def test_values_of_an_unknown_scale_are_refused(tmp_path, content):
    with pytest.raises(InputError, match=r"0\.png: it"):
        loaded(tmp_path, content)


def test_shrinking_is_antialiased(tmp_path):
    lines = np.zeros((128, 128), np.uint8)
    lines[:, ::4] = 255
    np.testing.assert_allclose(loaded(tmp_path, encode(lines))[:, 1:-1], 255 / 4, atol=1)


def test_the_whole_image_is_squeezed(tmp_path):
    wide = np.zeros((10, 80), np.uint8)
    wide[:, :20] = 255
    row = loaded(tmp_path, encode(wide))[0, :, 0]
    assert row[0] == 255
    assert not row[3:].any()


def test_one_coloured_image_makes_the_set_coloured(tmp_path):
    write(
        tmp_path / "mine",
        {"train/a/0.png": encode(GREY), "val/b/0.png": encode(COLOUR), "test/c/0.png": encode(GREY)},
    )
    np.testing.assert_array_equal(load("mine", 8, tmp_path).splits["test"].images[0], np.dstack([GREY] * 3))


def test_a_class_keeps_its_order_at_every_size(tmp_path):
    shades = {f"{c}/{n}.png": encode(np.full((9, 9), 20 * n, np.uint8)) for c in "abc" for n in range(10)}
    write(tmp_path / "mine", shades)
    small, large = (load("mine", size, tmp_path).splits["train"].images[:, 0, 0, 0] for size in (4, 12))
    assert small.tolist() == large.tolist()
