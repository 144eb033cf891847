"""Targets

A floor must be met. A goal is what the kernels are tuned toward.
"""
