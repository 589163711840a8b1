"""Passes that take variables out of device code."""
