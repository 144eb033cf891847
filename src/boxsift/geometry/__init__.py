"""Scalar maths, written once and compiled for both devices. Nothing here may depend on the order of threads."""
