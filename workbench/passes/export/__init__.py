"""Passes that turn replicas, launches and parallel regions into a plain graph."""
