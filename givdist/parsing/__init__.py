"""Users' tables to interval matrices."""
