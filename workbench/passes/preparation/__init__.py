"""Passes that give a module what the bridge expects to find."""
