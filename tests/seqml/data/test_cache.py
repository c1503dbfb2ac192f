import errno
import os
import subprocess
import sys

import pytest

from seqml.data import load
from seqml.errors import InputError
from tests.seqml.data.makers import contents, encode, noise, split_files, write

pytestmark = pytest.mark.usefixtures("cache")


@pytest.fixture
def mine(tmp_path):
    return str(write(tmp_path / "mine", split_files()))


def entries(cache):
    return [path for path in (cache / "arrays").iterdir() if path.suffix != ".lock"]


def test_a_second_load_decodes_nothing(mine, monkeypatch):
    first = load(mine, 8, None)
    monkeypatch.setattr("seqml.data.item_writer.decode", None)
    second = load(mine, 8, None)
    assert (second.fingerprint, contents(second)) == (first.fingerprint, contents(first))


def test_each_change_of_the_source_is_noticed(tmp_path, cache):
    folder = write(tmp_path / "mine", split_files())
    image = folder / "val/dog/0.png"

    def replace_keeping_size_and_time():
        before = image.stat()
        image.write_bytes(encode(noise("other")))
        os.utime(image, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert image.stat().st_size == before.st_size

    loads = [load("mine", 8, tmp_path)]
    original = contents(loads[0])
    for change in (
        lambda: write(folder, {"val/dog/2.png": encode(noise("added"))}),
        replace_keeping_size_and_time,
        image.unlink,
        lambda: (folder / "train/ant").rename(folder / "test/ant"),
    ):
        change()
        loads.append(load("mine", 8, tmp_path))
    assert len({dataset.fingerprint for dataset in loads}) == 5
    assert len(entries(cache)) == 1
    assert contents(loads[0]) == original


def test_a_replaced_zip_is_noticed(tmp_path):
    write(tmp_path / "mine.zip", split_files())
    load("mine", 8, tmp_path)
    write(tmp_path / "mine.zip", split_files() | {"val/dog/2.png": encode(noise("added"))})
    assert load("mine", 8, tmp_path).splits["val"].counts == (3, 2)


@pytest.mark.parametrize(
    "damage",
    [
        lambda x: b"",
        lambda x: x[:3],
        lambda x: x[:1000],
        lambda x: x[:-1],
        lambda x: x[500:],
        lambda x: bytes(len(x)),
    ],
)
def test_a_damaged_entry_is_rebuilt(mine, cache, damage):
    whole = contents(load(mine, 8, None))
    (entry,) = entries(cache)
    entry.write_bytes(damage(entry.read_bytes()))
    entry.with_suffix(".partial").write_bytes(b"left by a killed process")
    assert contents(load(mine, 8, None)) == whole
    assert entries(cache) == [entry]


def test_a_full_disk_is_reported_and_leaves_nothing(mine, cache, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match=r"No space left.*SEQML_CACHE"):
        load(mine, 8, None)
    assert entries(cache) == []


def test_a_cache_that_is_a_file_is_reported(mine, cache):
    cache.write_text("")
    with pytest.raises(InputError, match="SEQML_CACHE"):
        load(mine, 8, None)


CHILD = """
import sys, time
from seqml.data import cache, load
from seqml.data import item_writer
decode = item_writer.decode
item_writer.decode = lambda *given: (print("decoded"), time.sleep(0.02), decode(*given))[-1]
print("ready", flush=True)
sys.stdin.read()
print(load(sys.argv[1], 8, None).fingerprint)
assert "torch" not in sys.modules
"""


def test_concurrent_processes_decode_once_and_without_torch(mine):
    command = [sys.executable, "-c", CHILD, mine]
    children = [
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) for _ in range(3)
    ]
    assert [child.stdout.readline() for child in children] == ["ready\n"] * 3
    for child in children:
        child.stdin.close()
    lines = []
    for child in children:
        with child:
            lines += child.stdout.read().split()
        assert child.returncode == 0
    assert sorted(lines) == sorted(["decoded"] * 14 + [load(mine, 8, None).fingerprint] * 3)
