"""Passes over conditionals, loops and tensor lists."""
