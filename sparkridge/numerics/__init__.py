"""The mathematics of linear models on blocks of rows. Nothing here knows a file format or Spark."""
