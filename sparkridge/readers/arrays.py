"""Arrow arrays in the forms that the readers work on."""

from typing import Any

import numpy as np
import pyarrow as pa

from sparkridge.numerics.subsets import Mask


def contiguous(array: Any) -> Any:
    if not isinstance(array, pa.ChunkedArray):
        return array
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


def as_mask(booleans: Any) -> Mask:
    """Without `to_numpy`, which imports pandas."""
    return np.from_dlpack(booleans.cast(pa.uint8())).view(bool)
