"""Kernels on blocks. A block is one node's rows of one A_k."""
