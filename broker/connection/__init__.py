"""Addresses, connections and scripts: the way to Redis."""
