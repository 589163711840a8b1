"""Passes that split tensors among the cores of a replica."""
