"""Turn Amazon review JSON lines into train and test features: each review's mean Word2Vec vector.

Run it as: spark-submit data/reviews_to_features.py reviews.jsonl.gz OUT
"""

import argparse
import sys
from pathlib import Path

from pyspark.errors import PySparkException
from pyspark.ml.feature import RegexTokenizer, Word2Vec
from pyspark.sql import SparkSession
from pyspark.sql import functions as sql


def convert(source: str, out: str, test_from: int) -> None:
    spark = SparkSession.builder.config("spark.log.level", "OFF").getOrCreate()
    reviews = spark.read.json(source, schema="overall double, reviewText string, reviewTime string")
    year = sql.regexp_extract("reviewTime", r"(\d{4})\s*$", 1).try_cast("int")
    rated = reviews.select(sql.col("overall").alias("label"), "reviewText", year.alias("year")).dropna()
    words = RegexTokenizer(inputCol="reviewText", outputCol="words", pattern=r"\W+").transform(rated).cache()
    print(f"{reviews.count() - words.count():,} lines lack overall, reviewText or reviewTime, and are left out")
    parts = {"train": words.filter(f"year < {test_from}"), "test": words.filter(f"year >= {test_from}")}
    if any(part.isEmpty() for part in parts.values()):
        sys.exit(f"error: {source} needs reviews both before and from the year {test_from}; see --test-from")
    # Word vectors are learned from the training reviews alone.
    vectors = Word2Vec(vectorSize=100, seed=0, inputCol="words", outputCol="features").fit(parts["train"])
    for name, part in parts.items():
        vectors.transform(part).select("label", "features").write.parquet(f"{out}/{name}.parquet")
        print(f"Wrote {part.count():,} reviews to {out}/{name}.parquet")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reviews", help="JSON lines with overall, reviewText and reviewTime")
    parser.add_argument("out", help="the folder for train.parquet and test.parquet, which must not exist yet")
    parser.add_argument("--test-from", type=int, default=2017, metavar="YEAR", help="first test year (default: 2017)")
    arguments = parser.parse_args()
    if any(Path(arguments.out).glob("t*.parquet")):
        sys.exit(f"error: {arguments.out} holds features already; name another folder")
    try:
        convert(arguments.reviews, arguments.out, arguments.test_from)
    except PySparkException as error:
        sys.exit(f"error: {str(error).splitlines()[0]}")
