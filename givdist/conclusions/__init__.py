"""Statistics with intervals, from a model's draws."""
