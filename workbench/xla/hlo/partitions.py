"""Running HLO for several cores. After SPMD partitioning it is one core's program, and takes and gives shards.

Before that, Shardy's shardings travel through HLO as frontend attributes, and as custom calls that hold those.
"""

import re
from collections.abc import Iterator

from workbench.dialects import hlo
from workbench.ir import Block, Builder, Function, Module, Op, Symbol, TupleType, Type, Value

_MANUAL, _REPLICATED = "{manual}", "{replicated}"
_SHARDING, _FRONTEND = "mhlo.sharding", "mhlo.frontend_attributes"
_LEAF_SHARDING = re.compile(r"\{(?:[^{}]|(?<=[=\[ ])\{[^{}]*\})*\}")


def replicate_what_is_unsharded(stablehlo: Module) -> None:
    """Say that each argument and result of `main` without a sharding is whole on every core, lest XLA choose one."""
    main, mesh = stablehlo.entry("main"), _shardy_mesh(stablehlo)

    def replicated(value: Value) -> str:
        return f"<@{mesh}, [{', '.join(['{}'] * (value.type.rank or 0))}]>"

    arguments = list(main.argument_attributes)
    for argument in main.arguments:
        if _SHARDING not in (notes := arguments[argument.index]):
            shardy = {"xla.sdy.sharding": f"#sdy.sharding{replicated(argument)}"} if mesh else {}
            frontend = shardy | dict(notes.get(_FRONTEND, {}))
            arguments[argument.index] = notes.updated({_SHARDING: _REPLICATED, _FRONTEND: frontend})
    main.argument_attributes = arguments
    end = main.body.terminator
    unsharded = [index for index, notes in enumerate(main.result_attributes) if _SHARDING not in notes]
    main.annotate_results(_SHARDING, dict.fromkeys(unsharded, _REPLICATED))
    for index in unsharded if mesh else ():
        result = end.operands[index]
        attributes = {
            "call_target_name": "xla.sdy.FuncResultSharding",
            "has_side_effect": True,
            _FRONTEND: {"xla.sdy.sharding": f"#sdy.sharding_per_value<[{replicated(result)}]>"},
        }
        end.set_operand(index, Builder.before(end).value("stablehlo.custom_call", [result], result.type, attributes))


def keep_only_shardys_shardings(stablehlo: Module) -> None:
    """Drop XLA's own shardings from the signature of a module that has Shardy's, or XLA would take it for GSPMD's."""
    if _shardy_mesh(stablehlo):
        main = stablehlo.entry("main")
        main.argument_attributes = [notes.without(_SHARDING) for notes in main.argument_attributes]
        main.result_attributes = [notes.without(_SHARDING) for notes in main.result_attributes]


def _shardy_mesh(stablehlo: Module) -> str | None:
    """Return the name of the first mesh that has axes, if Shardy has yet to run."""
    mesh = re.search(r'([\w.$]+) = #sdy.mesh<\["', str(stablehlo.get(_FRONTEND, {}).get("xla.sdy.meshes", "")))
    return mesh[1] if mesh else None


def on_whole_arrays(module: Module, unpartitioned: Module) -> Module:
    """Give `module` an entry that takes and returns whole arrays, and runs the old entry on each core's shards.

    The whole shapes and the results' shardings are those of `unpartitioned`, the module that the partitioner took.
    """
    core, whole = module.entry("main"), unpartitioned.entry("main")
    shardings = dict.fromkeys(core.arguments, _REPLICATED)
    for function in whole, core:  # Newer XLA takes the shardings off the parameters when it partitions.
        for parameter in (op for op in function.body.ops if op.name == hlo.PARAMETER and "sharding" in op):
            leaves = (core.arguments[operand.index] for operand in parameter.operands)
            shardings.update(zip(leaves, _leaf_shardings(parameter), strict=True))
    for op in module.walk(*hlo.COMBINABLE_COLLECTIVES):
        _split_combined(op)
    for op in module.walk():
        if op.results and isinstance(op.result.type, TupleType):
            op.discard("sharding")  # XLA would give it whole to each member when it flattens the tuple.
        elif op.results:
            op["sharding"] = _MANUAL
    core.update({"sym_name": "core$", "sym_visibility": "private"})

    body = Block(whole.signature.inputs)
    builder = Builder.at_end(body, core)

    def call(target: str, operand: Value, type_: Type, sharding: str) -> Value:
        return builder.value(hlo.CUSTOM_CALL, [operand], type_, {"custom_call_target": target, "sharding": sharding})

    shards = []
    for argument, (shard, sharding) in zip(body.arguments, shardings.items(), strict=True):
        value = builder.value(hlo.PARAMETER, [argument], argument.type, {"sharding": sharding})
        shards.append(call("SPMDFullToShardShape", call("Sharding", value, value.type, sharding), shard.type, _MANUAL))
    computed = builder.value(hlo.CALL, shards, core.returned[0].type, {"to_apply": Symbol("core$")})
    root = whole.returned[0]
    assert root.op is not None
    described = list(zip(hlo.leaves(root.type), _leaf_shardings(root.op), strict=True))
    results = [
        call("SPMDShardToFullShape", call("Sharding", shard, shard.type, _MANUAL), type_, sharding)
        for shard, (type_, sharding) in zip(_leaves(builder, computed), described, strict=True)
    ]
    attributes = {"sharding": f"{{{', '.join(sharding for _, sharding in described)}}}"}
    packed = builder.value(hlo.TUPLE, results, TupleType(type_ for type_, _ in described), attributes)
    builder.op("func.return", [packed])
    module.add(Function.from_body("main", body, origin=core, visibility=None))
    module.discard(hlo.PARTITIONED, "hlo.frontend_attributes")
    return module


def _split_combined(collective: Op) -> None:
    """XLA combines collectives after partitioning, and its partitioner takes only those of one array."""
    type_, builder = collective.result.type, Builder.before(collective)
    if isinstance(type_, TupleType) and len(type_.members) == len(collective.operands):
        pairs = zip(collective.operands, type_.members, strict=True)
        parts = [builder.value(collective.name, [operand], member, collective.attributes) for operand, member in pairs]
        collective.replace_with(builder.value(hlo.TUPLE, parts, type_))


def _leaf_shardings(op: Op) -> list[str]:
    spelled, count = _LEAF_SHARDING.findall(op.get("sharding", _REPLICATED)), len(hlo.leaves(op.result.type))
    if len(spelled) not in (1, count):
        raise op.error(f"has {len(spelled)} shardings for {count} arrays")
    return spelled if len(spelled) == count else spelled * count


def _leaves(builder: Builder, value: Value) -> Iterator[Value]:
    if not isinstance(value.type, TupleType):
        yield value
        return
    for index, member in enumerate(value.type.members):
        attributes = {"index": str(index)}
        yield from _leaves(builder, builder.value(hlo.GET_TUPLE_ELEMENT, [value], member, attributes))
