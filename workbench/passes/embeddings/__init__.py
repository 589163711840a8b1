"""Passes for TPU embeddings, whose tables are served by cores of their own."""
