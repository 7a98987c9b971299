"""The model file: a NumPy .npz archive with a JSON header and no pickles. docs/formats.md describes it."""

import json
import zipfile
import zlib
from typing import Any

import numpy as np

from sparkridge.errors import SparkRidgeError, require
from sparkridge.numerics.block import MAX_WIDTH, Vector
from sparkridge.numerics.features import FeatureMap
from sparkridge.numerics.losses import LOSSES
from sparkridge.outputs import PathLike, atomic
from sparkridge.readers.table import Column, Layout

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
    try:
        file = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise SparkRidgeError(f"cannot open the model {path}: {error.strerror}") from None
    try:
        with file, np.load(file, allow_pickle=False) as archive:
            header = json.loads(archive["header"].tobytes())
            if header["format"] != FORMAT:
                raise KeyError(FORMAT)
            require(
                header["version"] <= VERSION,
                f"{path} has model format {header['version']}, newer than this release's {VERSION}; upgrade sparkridge",
            )
            return _fields(header, archive)
    except SparkRidgeError:
        raise
    except (
        ValueError,
        LookupError,
        TypeError,
        OSError,
        EOFError,
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise SparkRidgeError(f"{path} is damaged, or is not a sparkridge model") from error


def _fields(header: dict[str, Any], archive: Any) -> dict[str, Any]:
    categorical = tuple(header["categorical"])
    layout = Layout(
        tuple(Column(**column) for column in header["features"]),
        categorical=categorical,
        hashed_as=categorical,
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
