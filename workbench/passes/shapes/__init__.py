"""The shape engine: one walk over a program, which asks each op's definition what follows for its results."""
