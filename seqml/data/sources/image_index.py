"""Finds the images and folders that a list names."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile

from seqml.data.sources.files import Entry
from seqml.errors import InputError


class ImageIndex:
    """Finds what a list names among a data set's own images. No path in a list is ever opened."""

    def __init__(self, images: Sequence[Entry]) -> None:
        self._files: dict[str, list[Entry]] = defaultdict(list)
        """By their names without the ending."""
        self._folders: dict[str, dict[tuple[str, ...], list[Entry]]] = defaultdict(dict)
        for image in images:
            self._files[image.parts[-1].rpartition(".")[0]].append(image)
            if folder := image.parts[:-1]:
                self._folders[folder[-1]].setdefault(folder, []).append(image)
                if len(folder) > 1 and folder[-1] == "images":  # as in Tiny ImageNet
                    self._folders[folder[-2]].setdefault(folder[:-1], []).append(image)
        self.in_folders = len(self._folders) > 1

    def folder(self, cell: str, where: str) -> tuple[str, list[Entry]] | None:
        """The class folder's name, with as much of its path as tells it from others, and its images."""
        parts = _parts(cell)
        candidates = self._folders.get(parts[-1], {}) if parts else {}
        if (found := _closest(parts, list(candidates), cell, where)) is None:
            return None
        return "/".join(found[-2:]) if len(candidates) > 1 else found[-1], candidates[found]

    def file(self, cell: str, beside: Entry, hints: Sequence[str | None], where: str) -> Entry | None:
        """Find the image at the path `cell`, taken from the list `beside` it.

        Failing that, it is the one whose path ends so, or lies below the list or in a folder a hint names.
        """
        parts, home = _parts(cell), beside.parts[:-1]
        name = parts[-1] if parts else ""
        candidates = [each for each in self._files.get(name.rpartition(".")[0], []) if each.parts[-1] == name]
        candidates += self._files.get(name, [])
        if exact := [each for each in candidates if each.parts == home + parts]:
            return exact[0]
        if len(parts) == 1:
            for hint in (*hints, *home):
                candidates = [each for each in candidates if hint in each.parts[:-1]] or candidates
        by_folder = {each.parts[:-1]: each for each in candidates}
        found = _closest(parts[:-1], list(by_folder), cell, where, least=len(parts) > 1 and self.in_folders)
        return None if found is None else by_folder[found]


def _parts(path: str) -> tuple[str, ...]:
    return tuple(part for part in re.split(r"[/\\]", path) if part not in ("", "."))


def _closest(
    wanted: tuple[str, ...], paths: list[tuple[str, ...]], cell: str, where: str, least: int = 0
) -> tuple[str, ...] | None:
    """The path whose end agrees longest, since a list may come from another machine."""

    def agreement(path: tuple[str, ...]) -> int:
        return len(
            list(takewhile(lambda pair: pair[0] == pair[1], zip(wanted[::-1], path[::-1], strict=False)))
        )

    lengths = list(map(agreement, paths))
    longest = max([*lengths, least])
    best = [path for path, length in zip(paths, lengths, strict=True) if length == longest]
    if len(best) > 1:
        raise InputError(f"{where}: {cell} could be in {'/'.join(best[0])} or in {'/'.join(best[1])}")
    return best[0] if best else None
