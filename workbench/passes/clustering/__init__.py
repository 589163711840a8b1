"""Passes that decide which ops are compiled together."""
