"""The only layer that calls the block kernels: on arrays, on operators and on factors."""
