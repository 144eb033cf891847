"""Suppression: of a batch within one block, and of any number of boxes through a tree."""
