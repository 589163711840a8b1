"""Passes that simplify a module and refine its types."""
