"""The only place that builds Dask graphs."""

from givdist.runtime.allocator import reuse_freed_memory

# Here, because a worker imports this package before its first task, whenever it joins.
reuse_freed_memory()
