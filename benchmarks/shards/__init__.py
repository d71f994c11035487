"""What a row costs each server, as a model spreads over more shards."""
