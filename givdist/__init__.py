"""Factorise and complete tables whose cells are numbers, ranges or gaps."""

import lazy_loader

# The public names are in __init__.pyi. Each is imported on first use, so that `givdist --help`
# does not wait for Dask and Numba.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
