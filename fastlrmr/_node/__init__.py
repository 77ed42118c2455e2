"""The nodes: everything that is computed from a shard of the data."""
