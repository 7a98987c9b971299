"""The model file: a NumPy .npz archive with a JSON header and no pickles. docs/formats.md describes it."""

import io
import json
import zipfile
from typing import Any

import numpy as np

from sparkridge.errors import SparkRidgeError, require
from sparkridge.locations import Location, PathLike, shown
from sparkridge.numerics.block import MAX_WIDTH, Vector
from sparkridge.numerics.features import FeatureMap
from sparkridge.numerics.losses import LOSSES
from sparkridge.outputs import atomic
from sparkridge.readers.filesystems import filesystem_of, reaching
from sparkridge.readers.table import Column, Layout, Marks

FORMAT, VERSION = "sparkridge-model", 1
_LAYOUT_KEYS = ("label", "weight", "hash_bits", "missing", "index_base")
_MODEL_KEYS = ("intercept", "loss", "reg_param", "unnamed_columns", "report")


def write(path: PathLike, coefficients: Vector, layout: Layout, feature_map: FeatureMap, **rest: Any) -> None:
    header = {
        "format": FORMAT,
        "version": VERSION,
        "features": [{"name": column.name, "kind": column.kind, "width": column.width} for column in layout.features],
        "categorical": layout.categorical,
        "quadratic": feature_map.quadratic,
        "separator": layout.separator,
        "decimal": None if layout.marks.basis == "usual" else layout.marks.decimal,
        **{key: getattr(layout, key) for key in _LAYOUT_KEYS},
        **{key: rest[key] for key in _MODEL_KEYS},
    }
    indices = np.flatnonzero(coefficients)
    means = np.empty(0) if feature_map.means is None else feature_map.means
    with atomic(path) as scratch, scratch.open("wb") as file:
        text = np.frombuffer(json.dumps(header, allow_nan=False).encode(), np.uint8)
        np.savez(file, header=text, indices=indices.astype(np.int32), values=coefficients[indices], means=means)


def read(path: PathLike) -> dict[str, Any]:
    """The fields of a Model."""
    place, name = Location.of(path), shown(path)
    filesystem = filesystem_of(place)
    with reaching(f"the model {name}"):
        entry = filesystem.entry(place.path)
        require(entry and entry.kind == "file", f"cannot open the model {name}: there is no such file")
        stream = filesystem.open(place.path)
    try:
        # Reading a member whole checks its checksum, before NumPy believes the shape in it.
        with stream, zipfile.ZipFile(stream) as archive:
            arrays = {
                member.removesuffix(".npy"): np.load(io.BytesIO(archive.read(member))) for member in archive.namelist()
            }
        header = json.loads(arrays["header"].tobytes())
        if header["format"] != FORMAT:
            raise KeyError(FORMAT)
        require(
            header["version"] <= VERSION,
            f"{name} has model format {header['version']}, newer than this release's {VERSION}; upgrade sparkridge",
        )
        return _fields(header, arrays)
    except SparkRidgeError:
        raise
    except Exception as error:  # Damage shows as almost any kind, from zipfile, its codecs, NumPy or JSON.
        raise SparkRidgeError(f"{name} is damaged, or is not a sparkridge model") from error


def _fields(header: dict[str, Any], archive: Any) -> dict[str, Any]:
    categorical = tuple(header["categorical"])
    layout = Layout(
        tuple(Column(**column) for column in header["features"]),
        categorical=categorical,
        hashed_as=categorical,
        separator=header.get("separator"),
        marks=Marks(header["decimal"], "told") if header.get("decimal") else Marks(),
        binary=LOSSES[header["loss"]].name == "logistic",
        **{key: header[key] for key in _LAYOUT_KEYS},
    )
    means = archive["means"]
    feature_map = FeatureMap(means if len(means) else None, header["quadratic"])
    width = layout.design_width(feature_map)
    if width > MAX_WIDTH or len(means) not in (0, layout.width):
        raise ValueError("the sizes disagree")
    coefficients = np.zeros(width)
    coefficients[archive["indices"]] = archive["values"]
    return {"coefficients": coefficients, "layout": layout, "feature_map": feature_map} | {
        key: header[key] for key in _MODEL_KEYS
    }
