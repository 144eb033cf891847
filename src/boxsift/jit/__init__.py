"""What turns plain Python functions into kernels, whichever the device."""
