"""Where the solvers start. Every start depends on positions and a seed, never on the blocks."""
