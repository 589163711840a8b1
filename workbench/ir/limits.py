"""Sizes past which input is refused at once. Each is far above what real programs reach."""

MAX_NESTING = 100
"""Regions, attributes or types inside one another."""

MAX_TEXT_BYTES = 2**31
"""One module's text."""

MAX_CONSTANT_BYTES = 2**31
"""A constant held element by element. A splat of any size is stored as one element."""

MAX_RESULTS = 2**20
"""Results of one op."""

MAX_BLOCKS = 1000
"""Blocks of one region."""

MAX_GROWTH = 100
"""How many times longer a text gets when its aliases and implied results are written out; any may gain 4 MB."""

MAX_RANK = 64
"""Dimensions of a constant, which is NumPy's limit."""
