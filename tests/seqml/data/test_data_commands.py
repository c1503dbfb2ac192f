import numpy as np
from PIL import Image
from typer.testing import CliRunner

from seqml.data import load
from seqml.errors import InputError
from tests.seqml.data.makers import encode, split_files, write
from tune.cli.data import app


def run(*arguments, **environment):
    return CliRunner().invoke(app, list(map(str, arguments)), env=environment)


def statuses(result):
    return {line.split()[0]: line.split()[1] for line in result.stdout.splitlines()}


def test_list_says_what_is_present(tmp_path, cache):
    root = write(tmp_path / "data", {"[bold]mine/": b"", "cub.zip": b"", ".git/": b""})
    write(root / "[bold]mine", split_files())
    found = statuses(run("list", SEQML_DATA=str(root)))
    assert (found["[bold]mine"], found["cub"]) == ("present", "unusable")
    assert found["aircraft"] == found["gtsrb"] == "absent"
    assert found["synthetic-glyphs"] == "generated"
    assert ".git" not in found


def test_fetch_downloads_and_decodes(mirror):
    mirror.publish("cub")
    result = run("fetch", "cub", "--image-size", 8)
    assert result.exit_code == 0
    assert "non-commercial" in result.stdout
    assert "18 images decoded at 8 pixels" in result.stdout
    assert statuses(run("list"))["cub"] == "present"
    assert run("fetch", "cub").exit_code == 0
    assert mirror.requests == ["CUB_200_2011.tgz"]


def test_fetch_shows_progress_on_a_terminal(mirror):
    mirror.publish("cub")
    result = run("fetch", "cub", "--image-size", 8, TTY_COMPATIBLE="1", FORCE_COLOR="1", TERM="xterm")
    assert "GB" in result.stderr
    assert "Decoding cub" in result.stderr


def test_fetch_checks_every_name_first(mirror):
    mirror.publish("cub")
    assert isinstance(run("fetch", "cub", "omniglott").exception, InputError)
    assert mirror.requests == []


def test_show_counts_and_draws(tmp_path):
    magenta = np.full((8, 8, 3), (255, 0, 255), np.uint8)
    path = write(tmp_path / "mine", split_files() | {"val/[red]é鳥/0.png": encode(magenta)})
    result = run("show", path, "--out", tmp_path / "out")
    assert "val 3 5 1 ([red]é鳥) to 2" in " ".join(result.stdout.split())
    assert load(str(path), 84, None).fingerprint in result.stdout
    sheet = np.asarray(Image.open(tmp_path / "out/data/mine.png"))
    assert (sheet == magenta[0, 0]).all(2).sum() == 84 * 84


def test_show_reports_an_unwritable_folder(tmp_path):
    path = write(tmp_path / "mine.zip", split_files())
    assert isinstance(run("show", path, "--out", path).exception, InputError)
