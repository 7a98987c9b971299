"""The model file: a NumPy .npz archive with a JSON header and no pickles. docs/formats.md describes it."""

import io
import json
import zipfile
from typing import TYPE_CHECKING, Any

import numpy as np

from sparkridge.errors import SparkRidgeError, require
from sparkridge.locations import Location, PathLike, shown
from sparkridge.model.terms import Inference
from sparkridge.numerics.block import MAX_WIDTH
from sparkridge.numerics.features import FeatureMap
from sparkridge.numerics.gaps import Means
from sparkridge.numerics.losses import loss_named
from sparkridge.outputs import atomic
from sparkridge.readers.filesystems import filesystem_of, reaching
from sparkridge.readers.levels import Category
from sparkridge.readers.numerals import Marks
from sparkridge.readers.table import Column, Layout

if TYPE_CHECKING:
    from sparkridge.model.linear import Model

FORMAT, VERSION = "sparkridge-model", 2
_LAYOUT_KEYS = ("label", "weight", "hash_bits", "missing", "index_base", "separator", "offset", "exposure")
_MODEL_KEYS = ("intercept", "reg_param", "unnamed_columns", "report")


def write(path: PathLike, model: "Model") -> None:
    layout, means, inference = model.layout, model.feature_map.means, model.inference
    header = {
        "format": FORMAT,
        "version": VERSION,
        "features": [
            {key: getattr(column, key) for key in ("name", "kind", "width", "names")} for column in layout.features
        ],
        "categories": [{"name": category.name, "levels": category.levels} for category in layout.categories],
        "loss": layout.loss.name,
        "power": layout.loss.power,
        "classes": layout.classes and layout.classes.levels,
        "quadratic": model.feature_map.quadratic,
        "decimal": None if layout.marks.basis == "usual" else layout.marks.decimal,
        "inference": inference and {key: getattr(inference, key) for key in ("notes", "freedom", "dispersion")},
        **{key: getattr(layout, key) for key in _LAYOUT_KEYS},
        **{key: getattr(model, key) for key in _MODEL_KEYS},
    }
    indices = np.flatnonzero(model.coefficients)
    arrays: dict[str, Any] = {"indices": indices.astype(np.int32), "values": model.coefficients[indices]}
    arrays |= {"mean_indices": means.columns, "means": means.values} if means else {}
    arrays |= {"error_terms": inference.terms, "std_errors": inference.std_errors} if inference else {}
    with atomic(path) as scratch, scratch.open("wb") as file:
        np.savez(file, header=np.frombuffer(json.dumps(header, allow_nan=False).encode(), np.uint8), **arrays)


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
        return _fields(*(_from_version_1(header, arrays) if header["version"] == 1 else (header, arrays)))
    except SparkRidgeError:
        raise
    except Exception as error:  # Damage shows as almost any kind, from zipfile, its codecs, NumPy or JSON.
        raise SparkRidgeError(f"{name} is damaged, or is not a sparkridge model") from error


def _from_version_1(header: dict[str, Any], arrays: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """It hashed every category, and had a mean for every feature or for none."""
    categories = [{"name": name, "levels": None} for name in header["categorical"]]
    features = [column | {"names": ()} for column in header["features"]]
    unknown = dict.fromkeys(("classes", "decimal", "separator", "inference", "power", "offset")) | {"exposure": False}
    means = {"mean_indices": np.arange(len(arrays["means"]))}
    return unknown | header | {"categories": categories, "features": features}, arrays | means


def _fields(header: dict[str, Any], arrays: dict[str, Any]) -> dict[str, Any]:
    categories = tuple(Category(one["name"], one["levels"] and tuple(one["levels"])) for one in header["categories"])
    layout = Layout(
        tuple(Column(**column | {"names": tuple(column["names"])}) for column in header["features"]),
        categorical=tuple(category.name for category in categories),
        categories=categories,
        loss=loss_named(header["loss"], header["power"]),
        classes=header["classes"] and Category(header["label"], tuple(header["classes"])),
        marks=Marks(header["decimal"], "told") if header["decimal"] else Marks(),
        **{key: header[key] for key in _LAYOUT_KEYS},
    )
    means = Means(arrays["mean_indices"], arrays["means"]) if layout.missing == "mean" else None
    feature_map = FeatureMap(means, header["quadratic"])
    if (width := layout.design_width(feature_map)) > MAX_WIDTH:
        raise ValueError("it is too wide")
    coefficients = np.zeros(width)
    coefficients[arrays["indices"]] = arrays["values"]
    inference = None
    if noted := header["inference"]:
        notes = {int(term): note for term, note in noted["notes"].items()}
        inference = Inference(arrays["error_terms"], arrays["std_errors"], notes, noted["freedom"], noted["dispersion"])
    own = {"coefficients": coefficients, "layout": layout, "feature_map": feature_map, "inference": inference}
    return own | {key: header[key] for key in _MODEL_KEYS}
