"""Interfaces

The same work through each of the ways in.
"""
