"""Numbers in, numbers out: no Dask and no I/O."""
