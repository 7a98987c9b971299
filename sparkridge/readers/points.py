"""The rows of an RDD: LabeledPoints or (features, label) pairs, dense or sparse."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np
from scipy import sparse

from sparkridge.errors import SparkRidgeError
from sparkridge.numerics.block import Block, block_rows
from sparkridge.numerics.design import Matrix, csr
from sparkridge.readers.cells import check_sizes
from sparkridge.readers.table import FEATURES, LABEL, Chunk, Column, Layout, from_row


def unpack(point: Any) -> tuple[Any, Any]:
    if type(point) is not tuple and hasattr(point, "features"):
        return point.features, point.label
    features, label = point
    return features, label


def features_and_label(point: Any) -> tuple[Any, float]:
    """One point's features as a dense vector, and its label."""
    features, label = unpack(point)
    if hasattr(features, "toArray"):
        features = features.toArray()
    elif hasattr(features, "toarray"):
        features = features.toarray().ravel()
    return np.asarray(features, float), label


def _is_sparse(features: Any) -> bool:
    return hasattr(features, "indices") or hasattr(features, "tocsr")


def _malformed(place: str, error: Exception) -> SparkRidgeError:
    return SparkRidgeError(f"{place} is not a LabeledPoint or a (features, label) pair of numbers: {error}")


def describe_point(point: Any) -> list[Column]:
    try:
        features = unpack(point)[0]
        return [Column(LABEL), Column(FEATURES, "vector", _sparse_row(features)[0], _is_sparse(features))]
    except (TypeError, ValueError) as error:
        raise _malformed("the RDD's first row", error) from None


def _sparse_row(features: Any) -> tuple[int, Any, Any]:
    """The size, the indices and the values."""
    if sparse.issparse(features):
        row = sparse.csr_array(features.reshape(1, -1))
        return row.shape[1], row.indices, row.data
    if hasattr(features, "indices"):
        return features.size, features.indices, features.values
    values = np.asarray(getattr(features, "array", features), float)
    if values.ndim != 1:
        raise ValueError(f"the features are {features!r:.40}")
    return len(values), np.arange(len(values)), values


def _matrix(rows: list[Any], column: Column, locate: Any) -> Matrix:
    if not column.sparse:
        try:
            dense = np.array([row.array for row in rows] if hasattr(rows[0], "array") else rows, float)
            if dense.shape[1:] == (column.width,):
                return dense
        except (AttributeError, TypeError, ValueError):
            pass  # Some row is sparse or malformed, which the general route sorts out.
    sizes, indices, values = zip(*map(_sparse_row, rows), strict=True)
    check_sizes(np.array(sizes), column, locate)
    starts = np.cumsum([0, *map(len, values)])
    return csr(np.concatenate(values, dtype=float), np.concatenate(indices), starts, column.width or 0)


def point_chunks(points: Iterable[Any], layout: Layout, name: str) -> Iterator[Chunk]:
    (column,), points, first = layout.features, iter(points), 0
    while rows := list(islice(points, 2**14 if column.sparse else min(block_rows(column.width or 1), 2048))):
        locate = from_row(name, first)
        try:
            features, labels = zip(*(rows if set(map(type, rows)) == {tuple} else map(unpack, rows)), strict=True)
            columns = {
                FEATURES: _matrix(list(features), column, locate),
                LABEL: np.array(labels, float).reshape(len(rows)),
            }
        except SparkRidgeError:
            raise
        except (TypeError, ValueError) as error:
            raise _malformed(f"{locate(0)} or a later one", error) from None
        yield Chunk(columns, len(rows), locate)
        first += len(rows)


def block_points(block: Block) -> Iterator[tuple[Any, float]]:
    """A block's rows as (features, label) pairs."""
    x = block.design.x
    rows = (x[i : i + 1] for i in range(len(block))) if sparse.issparse(x) else np.ascontiguousarray(x, float)
    return zip(rows, block.t.tolist(), strict=True)
