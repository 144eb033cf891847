"""Compiling, loading and running CPU kernels. Only a cache miss imports Numba."""
