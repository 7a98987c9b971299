"""Write files, here or in the cloud, so that a failure loses nothing."""

import glob
import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from sparkridge.errors import SparkRidgeError, require
from sparkridge.locations import Location, PathLike, alternatives, cause_of, shown


def suffix_of(name: PathLike) -> str:
    return PurePosixPath(Location.of(name).path).suffix.lower()


def in_folder(folder: PathLike, name: str) -> str:
    path, mark, settings = os.fspath(folder).partition("?") if Location.of(folder).settings else (folder, "", "")
    return os.path.join(path, name) + mark + settings


def names_a_folder(name: PathLike) -> bool:
    return Location.of(name).path.endswith("/")


def _target(name: PathLike, may_be_folder: bool = False) -> Location:
    """Where a file is to be written, or an error if none can be."""
    place, refusal = Location.of(name), f"cannot write {shown(name)}"
    require(
        place.in_cloud or not place.scheme,
        f"{refusal}: outputs go to a local file, or to an s3:, gs: or abfs: URI",
    )
    if may_be_folder and names_a_folder(name):
        return place._replace(path=place.path.rstrip("/") if place.in_cloud else os.path.realpath(place.path))
    advice = "add a file's name" + ", or end it with / for parts" * may_be_folder
    require(os.path.basename(place.path) not in ("", ".", ".."), f"{refusal}: it names a folder; {advice}")
    if place.in_cloud:
        with writing(name):
            filesystem, bucket = place.cloud_filesystem()
            require(
                filesystem.get_file_info(bucket + place.path).type.name != "Directory", f"{refusal}: it is a folder"
            )
        return place
    target = Path(place.path).resolve()
    require(not target.is_dir(), f"{refusal}: it is a folder; {advice}")
    is_stream = place.path.startswith(("/dev/std", "/dev/fd/", "/proc/"))
    require(not is_stream and (not target.exists() or target.is_file()), f"{refusal}: it is not a regular file")
    folder = next(parent for parent in target.parents if parent.exists())
    require(folder.is_dir() and os.access(folder, os.W_OK), f"{refusal}: {folder} is not writable")
    return place._replace(path=str(target))


@contextmanager
def writing(name: PathLike) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (OSError, pa.ArrowException) as error:
        raise SparkRidgeError(f"cannot write {shown(name)}: {cause_of(error)}") from None


@contextmanager
def atomic(name: PathLike) -> Iterator[Path]:
    """Yield a local scratch path that replaces `name` once the block ends without an error."""
    place = _target(name)
    with _uploaded(place, name) if place.in_cloud else _renamed(Path(place.path)) as scratch:
        yield scratch


@contextmanager
def _renamed(target: Path) -> Iterator[Path]:
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{uuid.uuid4().hex[:8]}-{target.name}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        if target.exists():
            scratch.chmod(target.stat().st_mode)
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def _uploaded(place: Location, name: PathLike) -> Iterator[Path]:
    """A store shows an object only when its upload ends, so the file is made whole first."""
    from pyarrow.fs import copy_files

    with tempfile.TemporaryDirectory(prefix="sparkridge-") as folder:
        yield (scratch := Path(folder, "output"))
        with writing(name):
            filesystem, bucket = place.cloud_filesystem()
            copy_files(str(scratch), bucket + place.path, destination_filesystem=filesystem)


def remove(name: PathLike) -> None:
    place = _target(name)
    if not place.in_cloud:
        return Path(Location.of(name).path).unlink(missing_ok=True)
    with writing(name):
        filesystem, bucket = place.cloud_filesystem()
        if filesystem.get_file_info(bucket + place.path).is_file:
            filesystem.delete_file(bucket + place.path)


def check_outputs(
    outputs: Iterable[PathLike | None], inputs: Iterable[PathLike | None], may_be_folders: bool = False
) -> None:
    """Refuse, before any work, an output that can't be written or that would land on an input."""
    sources = [(name, place) for name in inputs if name for place in _spellings(Location.of(name))]
    taken = set()
    for output in (name for name in outputs if name is not None):
        target = _target(output, may_be_folders)
        require(target not in taken, f"{shown(output)} is named for two outputs")
        taken.add(target)
        for name, source in sources:
            holds_it = names_a_folder(output) and _within(source, target._replace(path=glob.escape(target.path)))
            require(
                not (holds_it or _within(target, source)),
                f"{shown(output)} would overwrite or join the input {shown(name)}",
            )


def _spellings(place: Location) -> list[Location]:
    return [found for path in {place.path, *alternatives(place.path)} for found in _reached(place._replace(path=path))]


def _reached(place: Location) -> list[Location]:
    """An input as it was written, and where its links lead."""
    if place.scheme:
        return [place]
    paths = [place.path, *glob.glob(place.path, recursive=True)]
    linked = [entry.path for path in paths if os.path.isdir(path) for entry in os.scandir(path) if entry.is_symlink()]
    return [place._replace(path=os.path.realpath(path)) for path in paths + linked]


def _within(target: Location, source: Location) -> bool:
    """s3a://bucket is s3://bucket, so schemes are not compared."""
    parts, patterns = PurePosixPath(target.path).parts, PurePosixPath(source.path).parts
    if (bool(target.scheme), target.authority) != (bool(source.scheme), source.authority):
        return False
    if "**" in patterns:
        return fnmatchcase(target.path, source.path.replace("**/", "*"))
    matches = (part == pattern or fnmatchcase(part, pattern) for part, pattern in zip(parts, patterns, strict=False))
    return len(parts) >= len(patterns) and all(matches)
