"""The passes that only kernels for a CPU go through."""
