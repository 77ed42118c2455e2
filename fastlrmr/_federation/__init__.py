"""What the transports between processes share: the handshake, the worker and the checkpoint."""
