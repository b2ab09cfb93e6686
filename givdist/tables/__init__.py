"""Writing labelled tables as CSV, Excel, Parquet or Zarr."""
