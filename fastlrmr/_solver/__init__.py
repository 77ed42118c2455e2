"""The server: one descent loop, and the decisions around it, for every model."""
