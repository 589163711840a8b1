"""The rewrites of `canonicalize`, by topic. None changes a bit of any result."""
