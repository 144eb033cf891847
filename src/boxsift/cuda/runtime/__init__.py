"""What compiles, loads and launches CUDA kernels. It knows nothing of boxes."""
