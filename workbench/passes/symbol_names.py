"""Naming new functions as MLIR does."""

from collections.abc import Iterator

from workbench.ir import Module


def free_symbol(module: Module, stem: str, suffixes: Iterator[int]) -> str:
    """`stem`, with the first of `suffixes` that makes it new if it is taken. A pass has one sequence for all stems."""
    symbol = stem
    while symbol in module.body.symbols:
        symbol = f"{stem}_{next(suffixes)}"
    return symbol
