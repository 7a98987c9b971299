"""Run per-block functions over a data set, on threads or on Spark. PySpark is imported only for the latter."""
