"""Table formats, whose folders also hold files that are no longer, or not yet, in the table."""

from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import parse_qsl, unquote

import pyarrow as pa

from sparkridge.errors import SparkRidgeError
from sparkridge.locations import Location, shown
from sparkridge.readers.filesystems import Absent, Entry, File, Filesystem

DELTA_LOG = "_delta_log"
# For each marker: what it marks, and the format that Spark reads that with.
_MARKERS = {
    DELTA_LOG: ("a Delta table", "delta"),
    ".hoodie": ("a Hudi table", "hudi"),
    "_spark_metadata": ("a streaming sink", "parquet"),
    "metadata": ("an Iceberg table", "iceberg"),
}
# These leave a live file meaning what it says. Deletion vectors don't, nor does column mapping once it is on.
_HARMLESS_FEATURES = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck", "columnMapping"}


def _refusal(marker: str, uri: str, reason: str) -> SparkRidgeError:
    kind, spark_format = _MARKERS[marker]
    return SparkRidgeError(
        f"{uri} is {kind}, {reason}. Pass it as a DataFrame: "
        f"sparkridge.fit(spark.read.format({spark_format!r}).load({uri!r}))"
    )


def refuse_if_marked(filesystem: Filesystem, folder: str, entries: Sequence[Entry]) -> None:
    for entry in entries:
        if entry.kind != "folder" or entry.name not in _MARKERS:
            continue
        if entry.name != "metadata" or any(".metadata.json" in inner.name for inner in filesystem.children(entry.path)):
            whole = ", so it is read only through its own folder" * (entry.name == DELTA_LOG)
            raise _refusal(entry.name, filesystem.root + folder, f"whose files are not all rows of it{whole}")


def refuse_if_inside(filesystem: Filesystem, folder: str) -> None:
    """A partition's folder, or Iceberg's data folder, has its marker further up."""
    while "=" in (name := folder.rpartition("/")[2]) or name == "data":
        folder = folder.rpartition("/")[0]
        with suppress(OSError):  # The right to read a folder need not extend to its parent.
            refuse_if_marked(
                filesystem, folder, [e for marker in _MARKERS if (e := filesystem.entry(f"{folder}/{marker}"))]
            )


def delta_files(filesystem: Filesystem, place: Location, name: str) -> tuple[list[File], list[str]]:
    """The live files, the oldest first, and the table's columns."""
    folder = place.path.rstrip("/")
    if not filesystem.in_tasks:
        raise _refusal(DELTA_LOG, name, "which only Spark reads from such a URI")
    try:
        import deltalake
    except ImportError:
        raise _refusal(DELTA_LOG, name, "which needs the delta extra, or 'pip install deltalake'") from None
    try:
        table = deltalake.DeltaTable(place.root + folder, storage_options=dict(parse_qsl(place.settings[1:])))
        protocol, schema = table.protocol(), pa.schema(table.schema().to_arrow())
        unmet = set(protocol.reader_features or ()) - _HARMLESS_FEATURES
        if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
            unmet.add("columnMapping")
        if unmet:
            raise _refusal(DELTA_LOG, name, f"and uses {', '.join(sorted(unmet))}, which only Spark can honour")
        added = pa.table(table.get_add_actions(flatten=True))
    except deltalake.exceptions.DeltaError as error:
        raise _refusal(DELTA_LOG, name, f"whose log can't be read ({shown(str(error)).splitlines()[0]})") from None
    if not len(added):
        raise SparkRidgeError(f"{name} has no rows")

    added, files = added.sort_by([("modification_time", "ascending"), ("path", "ascending")]), []
    gaps = {field.name: pa.scalar(None, field.type) for field in schema}  # A file may be older than a column.
    for i, path in enumerate(added["path"].to_pylist()):
        if not (entry := filesystem.entry(f"{folder}/{unquote(path)}")):
            raise Absent(f"{name} lacks the file {path}, which its log names")
        values = {key: added[f"partition.{key}"][i] for key in table.metadata().partition_columns}
        files.append(File(filesystem, entry, filesystem.root + entry.path, gaps | values))
    return files, schema.names
