"""Write the SYNTHETIC sample, train.parquet and test.parquet. No real review went into it.

It imitates averaged word2vec vectors: 100 features with one large shared direction and a power-law spectrum,
and star ratings from 1 to 5 that lean towards 5.
"""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

FEATURES = 100


def synthetic_reviews(rows: int, seed: int = 0) -> pa.Table:
    random = np.random.default_rng(seed)
    directions = np.linalg.qr(random.standard_normal((FEATURES, FEATURES)))[0]
    ranks = np.arange(1, FEATURES + 1)
    topics = random.standard_normal((rows, FEATURES))
    x = (topics * 0.2 * ranks**-0.75) @ directions + 0.45 * directions[1]
    tone = topics @ (random.standard_normal(FEATURES) * ranks**-0.4)
    stars = np.clip(np.rint(4.4 + 0.9 * tone / tone.std() + 0.8 * random.standard_normal(rows)), 1, 5)
    features = pa.ListArray.from_arrays(
        np.arange(0, x.size + 1, FEATURES, dtype=np.int32), x.astype(np.float32).ravel()
    )
    return pa.table({"label": stars, "features": features}, metadata={"origin": "synthetic"})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5000, help="training rows; a fifth as many are for testing")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path(__file__).parent)
    arguments = parser.parse_args()
    table = synthetic_reviews(arguments.rows + arguments.rows // 5, arguments.seed)
    arguments.out.mkdir(parents=True, exist_ok=True)
    for name, part in (("train", table[: arguments.rows]), ("test", table[arguments.rows :])):
        pq.write_table(part, arguments.out / f"{name}.parquet", row_group_size=25_000, use_dictionary=["label"])


if __name__ == "__main__":
    main()
