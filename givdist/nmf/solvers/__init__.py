"""The solvers. Each is given a `Spec`, and knows nothing of any one likelihood."""
