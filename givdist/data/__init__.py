"""What an interval matrix and its blocks are, dense and sparse."""
