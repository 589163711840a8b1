"""Passes that move ops from a cluster to the host."""
