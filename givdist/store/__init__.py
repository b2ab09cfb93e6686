"""The versioned Zarr formats."""
