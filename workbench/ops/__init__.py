"""One definition for each op, and what follows from it: evaluating, folding, inferring shapes and lowering.

The families in `tf/` are imported when a definition is first asked for, and JAX when a kernel first needs it.
"""
