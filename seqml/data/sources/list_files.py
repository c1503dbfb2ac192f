"""Which files beside the images are lists: of a split, or of the images' classes."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from seqml.data.sources.files import IMAGE_ENDINGS, Entry
from seqml.data.sources.lists import READABLE, SPLIT_COLUMNS, heading, heads_files, named_for_split, part_of
from seqml.data.splitting import split_named

SPREADSHEETS = (".xls", ".xlsx", ".ods", ".numbers")
_SEARCHED = (*READABLE, ".yaml", ".yml", ".xml", ".pkl", ".pickle", ".rtf", ".dat", ".list", ".tab")
"""The endings of files in which images' names can be seen."""
_PACKED = (".parquet", ".feather", ".npy", ".npz", ".mat", ".h5", ".pkl", ".pickle", ".gz")
_OF_SPLITS = (*_SEARCHED, ".npy", ".mat", "")
_NO_LISTS = re.compile(
    r"^~\$|read_?me|^licen[cs]es?\.|(?<![a-z])notes?\.txt$"
    r"|prediction|(?<![a-z])(preds?\.|submission|md5|sha\d|checksum)"
)
"""The names of files that may mention images or splits, and give neither classes nor a split."""
HEAD_BYTES = 2**20
FEWEST_NAMES, ENOUGH_NUMBERS = 3, 1000


def lists_among(
    entries: Sequence[Entry], images: Sequence[Entry], known: Sequence[str], divided: bool
) -> list[Entry]:
    """Find the files that must be used or refused, but for those that match a `known` pattern.

    `divided` says whether folders give a split.
    """
    names = ImageNames(images)
    found, doubtful = set[Entry](), set[Entry]()
    for entry in entries:
        path = PurePosixPath(entry.parts[-1].lower())
        if not entry.opener or path.suffix not in (*_OF_SPLITS, *_PACKED, *SPREADSHEETS):
            continue
        if _NO_LISTS.search(path.name) or any(fnmatchcase(entry.parts[-1], pattern) for pattern in known):
            continue
        if names.is_table(entry) or path.suffix in SPREADSHEETS:
            found.add(entry)
        elif path.suffix not in _OF_SPLITS or names.in_class_folder(entry):
            continue
        elif part_of(entry) or _has_split_column(entry) or path.name in ("split.json", "splits.json"):
            # Beside split folders, a train_log.csv is no list unless it names a class or an image.
            if not divided or names.mentioned_in(_head(entry)):
                found.add(entry)
        elif named_for_split(entry) and not divided:
            doubtful.add(entry)
    if {"train", "test"} <= set(map(part_of, found)):  # Then one such as trainval.txt has no say.
        found = {entry for entry in found if not re.search(r"train.?val(?!.*test)", entry.parts[-1].lower())}
    else:
        found |= doubtful
    return [entry for entry in entries if entry in found]


def holds_labels(entry: Entry) -> bool:
    """Whether it is a binary file that is named like a table of labels."""
    return entry.parts[-1].lower().endswith(_PACKED) and named_for_labels(entry)


def named_for_labels(entry: Entry) -> bool:
    return bool(re.search(r"(labels|metadata|annotations)\.", entry.parts[-1].lower()))


class ImageNames:
    """Recognises the names of a data set's images and folders in a text."""

    def __init__(self, images: Sequence[Entry]) -> None:
        self._folders = {image.parts[:-1] for image in images}
        self._classes = {word for folder in self._folders if folder for word in _words(folder[-1])[-1:]}
        self._stems = {_stem(_words(image.parts[-1])[-1]) for image in images}
        self._enough_numbers = min(len(images) // 2, ENOUGH_NUMBERS)

    def in_class_folder(self, entry: Entry) -> bool:
        folder = entry.parts[:-1]
        return len(self._folders) > 1 and bool(folder) and folder in self._folders

    def is_table(self, entry: Entry) -> bool:
        """Whether it may say something of single images."""
        ending = PurePosixPath(entry.parts[-1].lower()).suffix
        if holds_labels(entry) or (ending in SPREADSHEETS and not named_for_split(entry)):
            return True
        head = _head(entry)
        if named_for_labels(entry) and ending in (".csv", ".tsv", ".jsonl"):
            # It may be a failed export, or name the images as they were once called.
            words = _words(head.partition("\n")[0])
            if not words or any(heads_files(word) and word != "id" for word in words):
                return True
        return self._listed_in(head, ending)

    def _listed_in(self, text: str, ending: str) -> bool:
        """Whether the text names several images. In a .txt, which may be prose, half of the lines must."""
        words = _words(text)
        files = sum(word.endswith(IMAGE_ENDINGS) and _stem(word) in self._stems for word in words)
        stems = self._stems.intersection(words) - self._classes
        numbers = sum(map(str.isdecimal, stems))
        # A few numbers may as well be those of classes.
        named = files + len(stems) - (numbers if numbers < self._enough_numbers else 0)
        lines = sum(bool(line.strip()) for line in text.splitlines()) if ending == ".txt" else 0
        return named >= max(FEWEST_NAMES, lines / 2)

    def mentioned_in(self, text: str) -> bool:
        return any(
            word in self._classes
            or word.endswith(IMAGE_ENDINGS)
            or (word in self._stems and not word.isdecimal())
            for word in _words(text)
        )


def _head(entry: Entry) -> str:
    """Read a file's beginning, without the zeros of UTF-16, so that such a table is noticed."""
    if not entry.parts[-1].lower().endswith(_SEARCHED):
        return ""
    with entry.open() as file:
        return file.read(HEAD_BYTES).replace(b"\0", b"").decode(errors="replace")


def _words(text: str) -> list[str]:
    return re.findall(r"[\w.-]+", text.lower())


def _stem(name: str) -> str:
    return name.rpartition(".")[0]


def _has_split_column(entry: Entry) -> bool:
    header, *lines = [re.split(r"[,;\t]", line) for line in _head(entry).splitlines()[:100]] or [[]]
    columns = [n for n, cell in enumerate(header) if heading(cell) in SPLIT_COLUMNS]
    return any(
        split_named(heading(line[n]), further=True) for n in columns for line in lines if n < len(line)
    )
