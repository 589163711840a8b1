"""Functions of several blocks, as the single block that XLA takes."""

from workbench.ir import Block, Function, Module, Region, erase_all


def has_branches(module: Module) -> bool:
    return any(len(function.blocks) > 1 for function in module.functions)


def merge_blocks(module: Module) -> None:
    """Follow each function's jumps from its first block, and drop the blocks that none reaches."""
    for function in module.functions:
        if len(function.blocks) > 1:
            _merge(function)


def _merge(function: Function) -> None:
    entry, *others = function.blocks
    visited: set[Block] = set()
    while (jump := entry.terminator).successors:
        if jump.name != "cf.br":
            raise jump.error("chooses between blocks, which HLO cannot; use stablehlo.if, case or while")
        if (target := jump.successors[0]) in visited:
            raise jump.error("jumps back to an earlier block, so the function never returns")
        visited.add(target)
        for argument, operand in zip(target.arguments, jump.operands, strict=True):
            argument.replace_uses(operand)
        jump.erase()
        entry.extend(target.ops)
    erase_all([op for block in others for op in block.ops])
    Region(others)  # It takes the blocks away from the function.
