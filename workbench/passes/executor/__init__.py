"""Passes over executor graphs, and into and out of them."""
