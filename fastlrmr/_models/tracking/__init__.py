"""The server's half of subspace tracking: one round of the default method for each batch."""
