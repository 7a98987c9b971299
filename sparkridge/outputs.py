"""Write files so that a failure loses nothing."""

import glob
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sparkridge.errors import require

PathLike = str | os.PathLike[str]


@contextmanager
def atomic(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once the block ends without an error."""
    target = Path(path).resolve()
    require(not target.exists() or target.is_file(), f"cannot write {path}: it is not a regular file")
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


def check_outputs(outputs: Iterable[PathLike | None], inputs: Iterable[PathLike | None]) -> None:
    """Refuse, before any work, an output that can't be written or that would land on an input."""
    names = [os.path.expanduser(str(name).removeprefix("file://")) for name in inputs if name]
    sources = [Path(match).resolve() for name in names for match in [name, *glob.glob(name, recursive=True)]]
    taken = set()
    for output in filter(None, outputs):
        is_stream = str(output).startswith(("/dev/std", "/dev/fd/", "/proc/"))
        require("://" not in str(output) and not is_stream, f"cannot write {output}: outputs go to a local file")
        target = Path(output).resolve()
        require(not target.is_dir(), f"cannot write {output}: it is a directory")
        require(target not in taken, f"{output} is named for two outputs")
        taken.add(target)
        folder = next(parent for parent in target.parents if parent.exists())
        require(folder.is_dir() and os.access(folder, os.W_OK), f"cannot write {output}: {folder} is not writable")
        for name in names:
            joins = target.match(os.path.abspath(name)) and glob.has_magic(name)
            require(not joins, f"{output} would overwrite or join the input {name}")
        for source in sources:
            require(not target.is_relative_to(source), f"{output} would overwrite or join the input {source}")
