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
from sparkridge.readers.partitions import partition_values
from sparkridge.readers.storage import Absent, Entry, File, Storage, reaching

UNFINISHED = ("._COPYING_", ".inprogress", ".crdownload", ".tmp")
LISTINGS_AT_ONCE = 16


class Listing(NamedTuple):
    files: Sequence[File]
    order: Sequence[str] = ()  # Of the columns, if a log gives one.


def list_files(storage: Storage, place: Location, name: str) -> Listing:
    path = place.path.rstrip("/")
    with reaching(name):
        top = storage.entry(path or "/")
        if top and top.kind == "file":
            files = [File(storage, top, name)]
        elif top and top.kind == "folder" and storage.entry(f"{path}/{lakes.DELTA_LOG}"):
            return Listing(*lakes.delta_files(storage, place, name))
        else:
            base, matches = (path, [top._replace(path=path)]) if top else _expand(storage, path)
            if not matches:
                raise Absent(f"{name} does not exist")
            lakes.refuse_if_inside(storage, base)
            entries = _distinct(storage, _below(storage, matches))
            paths = [entry.path.removeprefix(base) for entry in entries]
            files = [
                File(storage, entry, storage.root + entry.path, constants)
                for entry, constants in zip(entries, partition_values(paths), strict=True)
            ]
    require(any(file.size for file in files), f"{name} has no rows")
    return Listing(files)


def _is_hidden(name: str) -> bool:
    """Spark's markers, checksums and scratch folders, a spreadsheet's lock, and files that are still arriving."""
    return name.startswith((".", "~$")) or (name.startswith("_") and "=" not in name) or name.endswith(UNFINISHED)


def _children(storage: Storage, folders: Sequence[str]) -> list[Entry]:
    def listed(folder: str) -> list[Entry]:
        entries = storage.children(folder)
        lakes.refuse_if_marked(storage, folder, entries)
        return entries

    with ThreadPoolExecutor(LISTINGS_AT_ONCE) as pool:
        return [entry for entries in pool.map(listed, folders) for entry in entries]


def _walk(storage: Storage, level: list[Entry]) -> Iterator[Entry]:
    """The entries, and all below them. A folder that links lead to twice is entered once."""
    identity, seen = _identity(storage), set[str]()
    while level:
        yield from level
        folders = {identity(entry.path): entry.path for entry in _sorted(level)[::-1] if entry.kind == "folder"}
        new = [path for key, path in folders.items() if key not in seen]
        seen.update(folders)
        level = [entry for entry in _children(storage, new) if not _is_hidden(entry.name)]


def _below(storage: Storage, matches: list[Entry]) -> Iterator[Entry]:
    for entry in _walk(storage, matches):
        require(entry.kind != "other", f"{entry.path} is a broken link, or not a regular file that can be read twice")
        if entry.kind == "file" and entry.size:
            yield entry


def _identity(storage: Storage) -> Callable[[str], str]:
    return str if storage.root else os.path.realpath


def _sorted(entries: list[Entry]) -> list[Entry]:
    return sorted(entries, key=lambda entry: entry.path.split("/"))


def _distinct(storage: Storage, entries: Iterator[Entry]) -> list[Entry]:
    identity, first = _identity(storage), dict[str, Entry]()
    for entry in _sorted(list(entries)):
        first.setdefault(identity(entry.path), entry)
    return list(first.values())


def _expand(storage: Storage, pattern: str) -> tuple[str, list[Entry]]:
    """The folder above the pattern's first wildcard, and what the pattern matches."""
    base, rest = pattern, ""
    while base and (has_magic(base) or "{" in base) and not storage.entry(base):
        base, _, last = base.rpartition("/")
        rest = f"/{last}{rest}"
    start = storage.entry(base or "/") if rest else None
    matches: list[Entry] = []
    for alternative in alternatives(rest) if start else ():
        level = [Entry(base, "folder")]
        for part in filter(None, alternative.split("/")):
            level = _matching(storage, [entry for entry in level if entry.kind == "folder"], part)
        matches += level
    return base, matches


def _matching(storage: Storage, folders: list[Entry], part: str) -> list[Entry]:
    if part == "**":
        return list(_walk(storage, folders))
    entries = _children(storage, [folder.path for folder in folders])
    return [
        entry
        for entry in entries
        if entry.name == part or (fnmatchcase(entry.name, part) and not _is_hidden(entry.name))
    ]
