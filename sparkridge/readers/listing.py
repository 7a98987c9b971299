"""Which files are the table: a file, those below a folder, those that a glob matches, or a Delta table's live ones."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from glob import has_magic
from typing import NamedTuple

from sparkridge.errors import require
from sparkridge.locations import Location, alternatives
from sparkridge.readers import lakes
from sparkridge.readers.filesystems import Absent, Entry, File, Filesystem, reaching
from sparkridge.readers.partitions import partition_values

UNFINISHED = ("._COPYING_", ".inprogress", ".crdownload", ".tmp")
LISTINGS_AT_ONCE = 16


class Listing(NamedTuple):
    files: Sequence[File]
    order: Sequence[str] = ()  # Of the columns, if a log gives one.


def list_files(filesystem: Filesystem, place: Location, name: str) -> Listing:
    path = place.path.rstrip("/")
    with reaching(name):
        top = filesystem.entry(path or "/")
        if top and top.kind == "file":
            files = [File(filesystem, top, name)]
        elif top and top.kind == "folder" and filesystem.entry(f"{path}/{lakes.DELTA_LOG}"):
            return Listing(*lakes.delta_files(filesystem, place, name))
        else:
            base, matches = (path, [top._replace(path=path)]) if top else _expand(filesystem, path)
            if not matches:
                raise Absent(f"{name} does not exist")
            lakes.refuse_if_inside(filesystem, base)
            entries = _distinct(filesystem, _below(filesystem, matches))
            paths = [entry.path.removeprefix(base) for entry in entries]
            files = [
                File(filesystem, entry, filesystem.root + entry.path, constants)
                for entry, constants in zip(entries, partition_values(paths), strict=True)
            ]
    require(any(file.size for file in files), f"{name} has no rows")
    return Listing(files)


def _is_hidden(name: str) -> bool:
    """Spark's markers, checksums and scratch folders, a spreadsheet's lock, and files that are still arriving."""
    return name.startswith((".", "~$")) or (name.startswith("_") and "=" not in name) or name.endswith(UNFINISHED)


def _children(filesystem: Filesystem, folders: Sequence[str]) -> list[Entry]:
    def listed(folder: str) -> list[Entry]:
        entries = filesystem.children(folder)
        lakes.refuse_if_marked(filesystem, folder, entries)
        return entries

    with ThreadPoolExecutor(LISTINGS_AT_ONCE) as pool:
        return [entry for entries in pool.map(listed, folders) for entry in entries]


def _walk(filesystem: Filesystem, level: list[Entry]) -> Iterator[Entry]:
    """The entries, and all below them. A folder that links lead to twice is entered once."""
    identity, seen = _identity(filesystem), set[str]()
    while level:
        yield from level
        folders = {identity(entry.path): entry.path for entry in _sorted(level)[::-1] if entry.kind == "folder"}
        new = [path for key, path in folders.items() if key not in seen]
        seen.update(folders)
        level = [entry for entry in _children(filesystem, new) if not _is_hidden(entry.name)]


def _below(filesystem: Filesystem, matches: list[Entry]) -> Iterator[Entry]:
    for entry in _walk(filesystem, matches):
        require(entry.kind != "other", f"{entry.path} is a broken link, or not a regular file that can be read twice")
        if entry.kind == "file" and entry.size:
            yield entry


def _identity(filesystem: Filesystem) -> Callable[[str], str]:
    return str if filesystem.root else os.path.realpath


def _sorted(entries: list[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: entry.path.split("/"))


def _distinct(filesystem: Filesystem, entries: Iterator[Entry]) -> list[Entry]:
    identity, first = _identity(filesystem), dict[str, Entry]()
    for entry in _sorted(list(entries)):
        first.setdefault(identity(entry.path), entry)
    return list(first.values())


def _expand(filesystem: Filesystem, pattern: str) -> tuple[str, list[Entry]]:
    """The folder above the pattern's first wildcard, and what the pattern matches."""
    base, rest = pattern, ""
    while base and (has_magic(base) or "{" in base) and not filesystem.entry(base):
        base, _, last = base.rpartition("/")
        rest = f"/{last}{rest}"
    start = filesystem.entry(base or "/") if rest else None
    matches: list[Entry] = []
    for alternative in alternatives(rest) if start else ():
        level = [Entry(base, "folder")]
        for part in filter(None, alternative.split("/")):
            level = _matching(filesystem, [entry for entry in level if entry.kind == "folder"], part)
        matches += level
    return base, matches


def _matching(filesystem: Filesystem, folders: list[Entry], part: str) -> list[Entry]:
    if part == "**":
        return list(_walk(filesystem, folders))
    entries = _children(filesystem, [folder.path for folder in folders])
    return [
        entry
        for entry in entries
        if entry.name == part or (fnmatchcase(entry.name, part) and not _is_hidden(entry.name))
    ]
