"""`Client` and `AsyncClient`, over one core."""
