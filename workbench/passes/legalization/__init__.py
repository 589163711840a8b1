"""Passes that take a device program from tf ops to StableHLO."""
