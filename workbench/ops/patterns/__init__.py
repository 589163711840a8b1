"""TensorFlow's folds and canonicalizations of each op, which the pass `canonicalize` applies.

`rules.py` says how one is declared, and `terms.py` how to write one as an equation. The other modules each hold those
of some families. Where TensorFlow's rule can give a wrong result, ours has a further condition; docs/bridge.md lists
these.
"""
