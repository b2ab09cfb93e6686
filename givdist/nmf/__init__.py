"""Interval-valued non-negative matrix factorisation."""
