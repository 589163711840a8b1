"""Passing a program's big constants as arguments, so that XLA neither copies nor folds them."""

from workbench.ir import Dense, Function, Module, Op, Value, restore, symbol_users
from workbench.ir.embedding import big_constants
from workbench.xla.shardy import close_signature, is_for_shardy

_MAY_CAPTURE = ("stablehlo.while", "stablehlo.if", "stablehlo.case")
"""HLO lets the regions of only these ops use a value from outside."""


def hoist_big_constants(module: Module, cores: int = 1) -> tuple[Module, list[Dense]]:
    """Return a copy whose `main` takes big constants after its own arguments, and those; or `module` and none.

    Each core takes them whole. A constant stays if it is in another function or a reducer or has a sharding, and so do
    all of a program that is partitioned without Shardy's syntax.
    """
    main = module.lookup("main")
    if (
        main is None
        or not _hoistable(main)
        or "main" in symbol_users(module)
        or (cores > 1 and not is_for_shardy(module))
    ):
        return module, []
    copy = restore(module.snapshot())
    main = copy.entry("main")
    arguments: dict[Dense, Value] = {}
    for op in _hoistable(main):
        if op["value"] not in arguments:
            arguments[op["value"]] = main.add_argument(op.result.type)
        op.replace_with([arguments[op["value"]]])
    if cores > 1:
        own = main.argument_attributes[: -len(arguments)]
        close_signature(main, cores)
        main.argument_attributes = [*own, *main.argument_attributes[len(own) :]]
        main.result_attributes = module.entry("main").result_attributes
    return copy, list(arguments)


def _hoistable(main: Function) -> list[Op]:
    constants = (op for op, _, value in big_constants(main) if op.result_types == (value.type,))
    return [op for op in constants if op.name == "stablehlo.constant" and len(op.attributes) == 1 and _sees(op, main)]


def _sees(op: Op, main: Function) -> bool:
    """Return whether `op` may use an argument of `main`."""
    holder = op.parent
    while holder is not None and holder.name in _MAY_CAPTURE:
        holder = holder.parent
    return holder is main
