"""Imputers: the leave-one-out networks, and the linear methods that they are compared with."""
