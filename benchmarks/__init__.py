"""Workloads, peers and targets. Run `python -m benchmarks --help`."""
