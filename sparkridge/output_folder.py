"""A folder of parts that tasks write, here or in the cloud. It takes an earlier one's place only when it is whole."""

import re
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from pyarrow import fs

from sparkridge.errors import SparkRidgeError, require
from sparkridge.locations import Location, PathLike, shown
from sparkridge.outputs import writing

SUCCESS, STAGING = "_SUCCESS", "_temporary-predictions-"
_OUR_FILE = re.compile(rf"predictions-\d{{5,}}-run[0-9a-f]{{8}}\.parquet|{SUCCESS}")
_OUR_FOLDER = re.compile(rf"{STAGING}run[0-9a-f]{{8}}")
MOVES_AT_ONCE = 16


@dataclass(frozen=True)
class Staging:
    """Where tasks write. Each attempt has names of its own, and only those that are reported back are published."""

    filesystem: Any
    folder: str
    name: str
    run: str

    @property
    def path(self) -> str:
        return f"{self.folder}/{STAGING}{self.run}"

    @contextmanager
    def new_part(self) -> Iterator[tuple[str, Any]]:
        """Its path, and a stream to it. A failed write stays an OSError, so that Spark tries the task again."""
        path = f"{self.path}/{uuid.uuid4().hex}"
        require(
            self.filesystem.get_file_info(f"{self.path}/{SUCCESS}").is_file,
            f"the executors can't see {self.name}, or another run is writing there. "
            "Name a folder that they all share, or a cloud URI",
        )
        with self.filesystem.open_output_stream(path, compression=None) as stream:
            yield path, stream

    def publish(self, parts: Sequence[str]) -> None:
        """The earlier parts go only once the new ones are all there. Meanwhile there is no _SUCCESS."""
        filesystem, digits = self.filesystem, max(len(str(len(parts))), 5)
        targets = [f"{self.folder}/predictions-{i:0{digits}}-{self.run}.parquet" for i in range(len(parts))]
        marker, set_aside = f"{self.folder}/{SUCCESS}", f"{self.path}/earlier{SUCCESS}"
        with writing(self.name):
            earlier = _earlier_output(filesystem, self.folder, self.name)
            try:
                if any(entry.path == marker for entry in earlier):
                    filesystem.move(marker, set_aside)
                with ThreadPoolExecutor(MOVES_AT_ONCE) as pool:
                    list(pool.map(filesystem.move, parts, targets))
            except BaseException:
                for entry in filesystem.get_file_info(targets):
                    if entry.is_file:
                        filesystem.delete_file(entry.path)
                if filesystem.get_file_info(set_aside).is_file:
                    filesystem.move(set_aside, marker)
                raise
            for entry in earlier:
                if entry.path not in (marker, self.path):
                    (filesystem.delete_file if entry.is_file else filesystem.delete_dir)(entry.path)
            filesystem.move(f"{self.path}/{SUCCESS}", marker)


def _is_ours(entry: Any) -> bool:
    return bool((_OUR_FILE if entry.is_file else _OUR_FOLDER).fullmatch(entry.base_name))


def _earlier_output(filesystem: Any, folder: str, name: str) -> list[Any]:
    require(not filesystem.get_file_info(folder).is_file, f"cannot write {name}: it is a file")
    entries = filesystem.get_file_info(fs.FileSelector(folder, allow_not_found=True))
    others = [entry.base_name for entry in entries if not _is_ours(entry)]
    if visible := [other for other in others if not other.startswith(".")]:  # A file manager leaves hidden ones.
        raise SparkRidgeError(f"{name} holds {visible[0]}, so it is not an earlier output. Name a new folder")
    return [entry for entry in entries if entry.base_name not in others]


@contextmanager
def staged(name: PathLike) -> Iterator[Staging]:
    place = Location.of(name)
    with writing(name):
        filesystem, bucket = place.cloud_filesystem() if place.in_cloud else (fs.LocalFileSystem(), "")
        staging = Staging(filesystem, (bucket + place.path).rstrip("/"), shown(name), f"run{uuid.uuid4().hex[:8]}")
        _earlier_output(filesystem, staging.folder, staging.name)
        is_new = filesystem.get_file_info(staging.folder).type == fs.FileType.NotFound
        filesystem.create_dir(staging.path)
        filesystem.open_output_stream(f"{staging.path}/{SUCCESS}").close()
    try:
        yield staging
    finally:
        with suppress(OSError):
            filesystem.delete_dir(staging.path)
            if is_new and not filesystem.get_file_info(fs.FileSelector(staging.folder)):
                filesystem.delete_dir(staging.folder)
