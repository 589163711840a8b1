"""From the shardings of TensorFlow and HLO, which were made for the older GSPMD partitioner, to Shardy's."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from workbench.dialects import hlo
from workbench.dialects.stablehlo import padded, sliced
from workbench.ir import (
    I64,
    Block,
    Builder,
    Dense,
    Dictionary,
    Function,
    Module,
    Op,
    Opaque,
    TensorType,
    TupleType,
    Type,
    Value,
    reachable_functions,
    referenced_functions,
    restore,
)
from workbench.ir.inlining import erase_unused_functions
from workbench.ir.symbols import rename_functions
from workbench.protos import OpSharding
from workbench.xla.shardy.meshes import (
    SHARDING,
    XLA_SHARDING,
    Meshes,
    NotForShardyError,
    has_meshes,
    spell,
    spell_axes,
    spell_per_value,
)
from workbench.xla.shardy.tilings import mesh_groups, read_sharding

_ANNOTATION, _TO_SHARDS, _TO_WHOLE = "Sharding", "SPMDFullToShardShape", "SPMDShardToFullShape"
_SHARDYS_OWN = {"xla.sdy.GlobalToLocalShape": _TO_SHARDS, "xla.sdy.LocalToGlobalShape": _TO_WHOLE}
_UNSPECIFIED = re.compile(r"unspecified_dims=\[([0-9, ]*)\]")
_REPLICATED = OpSharding()


def is_for_shardy(module: Module) -> bool:
    """Whether `module` has Shardy's meshes and none of XLA's own shardings. Replica groups may name a mesh too."""
    described = [notes for own in module.functions for notes in (*own.argument_attributes, *own.result_attributes)]
    described += [op.attributes for op in module.walk()]
    return has_meshes(module) and not any(XLA_SHARDING in notes for notes in described)


def for_shardy(module: Module, cores: int, *, keeps_tiles: bool = False) -> Module:
    """Return a copy of `module` with XLA's shardings spelled as Shardy's; itself if there is no need or no way.

    There is none for values that are manual on only some cores' axes, and XLA then partitions with GSPMD.
    Shardy does not tile an argument or a result unevenly. With `keeps_tiles` their types are padded, so that it does.
    """
    if cores == 1 or is_for_shardy(module) or "xla.sdy.meshes" in module.get("mhlo.frontend_attributes", {}):
        return module
    if not ((main := module.lookup("main")) and not main.is_declaration):
        return module
    copy = restore(module.snapshot())
    try:
        _Conversion(copy, cores, keeps_tiles).run()
    except NotForShardyError:
        return module
    return copy


class _Conversion:
    """A manual value, of which each core has its own, passes between manual computations as if it were replicated."""

    def __init__(self, module: Module, cores: int, keeps_tiles: bool) -> None:
        self._module, self._keeps_tiles = module, keeps_tiles
        self._main, self._meshes = module.entry("main"), Meshes(module, cores)

    def run(self) -> None:
        erase_unused_functions(self._main)
        # Shardy would take a function that has one of its own names for a manual computation.
        reserved = [function.symbol for function in self._module.functions if function.symbol.startswith("xla.sdy.")]
        rename_functions(self._module, {symbol: symbol.replace(".", "_") for symbol in reserved})
        crossings = [op for op in self._module.walk() if _target(op) in (_TO_SHARDS, _TO_WHOLE)]
        blocks = dict.fromkeys([self._main.body, *(op.block for op in crossings)])
        runs = [run for block in blocks for run in self._manual_runs(block)]
        tilings = [_tiling_at(op) for op in crossings]
        for op, tiling in zip(crossings, tilings, strict=True):
            self._cross(op, tiling)
        for run in runs:
            self._enclose(run)
        for op in self._module.walk():
            self._respell(op)
        for function in self._module.functions:
            self._respell_signature(function)

    def _manual_runs(self, block: Block) -> Iterator[list[Op]]:
        """Yield each series of adjacent ops in `block` that compute on manual values."""
        is_main = block is self._main.body
        described = zip(block.arguments, self._main.argument_attributes, strict=True) if is_main else ()
        manual = {argument for argument, notes in described if _is_manual(notes)}

        def is_inside(op: Op) -> bool:
            if (target := _target(op)) == _TO_WHOLE:
                return False
            is_seed = _is_manual(op.attributes) or op.name == "stablehlo.partition_id"
            if not (is_seed or manual.intersection(op.inputs)):
                return False
            manual.update(op.results)
            return target != _TO_SHARDS

        for is_run, ops in groupby(block.ops_without_terminator, is_inside):
            if is_run:
                yield list(ops)
        if not is_main and manual.intersection(block.terminator.operands):
            raise NotForShardyError

    def _cross(self, op: Op, tiling: OpSharding) -> None:
        build, value = Builder.before(op), op.operands[0]
        splits = _target(op) == _TO_SHARDS
        tile = op.result.type if splits else value.type
        mesh, axes = self._meshes.place(tiling, tile.rank or 0)
        tiled, as_is = spell(mesh, axes), spell(mesh, [[]] * len(axes))
        full = _padded_type(value.type if splits else op.result.type, tiling)
        body = Block([tile])
        Builder.at_end(body, op).op("sdy.return", body.arguments)
        if splits:
            crossed = self._manual(build, mesh, body, [(padded(build, value, full), tiled)], [(tile, as_is)]).result
        else:
            joined = self._manual(build, mesh, body, [(value, as_is)], [(full, tiled)]).result
            crossed = sliced(build, joined, op.result.type)
        op.replace_with(crossed)

    def _enclose(self, run: Sequence[Op]) -> None:
        called = [function for op in run for own in (op, *op.walk()) for function in referenced_functions(own)]
        for op in (own for root in (*run, *called, *reachable_functions(called)) for own in (root, *root.walk())):
            given = _sharding(op.attributes) or _REPLICATED
            kinds = {leaf.type for leaf in given.tuple_shardings or [given]}
            if op.dialect == "sdy" or not kinds <= {OpSharding.MANUAL, OpSharding.REPLICATED}:
                raise NotForShardyError
            op.discard(XLA_SHARDING)
        build, body, mesh = Builder.after(run[-1], run[0]), Block(), self._meshes.common
        body.extend(run)
        operands = body.captured_values()
        results = [value for op in run for value in op.results if not all(map(body.contains, value.users))]
        if any(isinstance(value.type, TupleType) for value in (*operands, *results)):
            raise NotForShardyError
        for operand in operands:
            operand.replace_uses(body.add_argument(operand.type), inside=body)
        Builder.at_end(body, run[-1]).op("sdy.return", results)

        def as_is(value: Value) -> str:
            return spell(mesh, [[]] * (value.type.rank or 0))

        inputs, outputs = [(value, as_is(value)) for value in operands], [(one.type, as_is(one)) for one in results]
        for inner, outer in zip(results, self._manual(build, mesh, body, inputs, outputs).results, strict=True):
            inner.replace_uses(outer, where=lambda user: not body.contains(user))

    def _manual(
        self,
        build: Builder,
        mesh: str,
        body: Block,
        operands: Sequence[tuple[Value, str]],
        results: Sequence[tuple[Type, str]],
    ) -> Op:
        attributes = {
            "in_shardings": spell_per_value([sharding for _, sharding in operands]),
            "out_shardings": spell_per_value([sharding for _, sharding in results]),
            "manual_axes": Opaque(f"#sdy<manual_axes{spell_axes(self._meshes.axes[mesh])}>"),
        }
        values, types = [value for value, _ in operands], [type_ for type_, _ in results]
        return build.op("sdy.manual_computation", values, types, attributes, [body])

    def _respell(self, op: Op) -> None:
        sharding = _sharding(op.attributes)
        op.discard(XLA_SHARDING)
        if isinstance(groups := op.get("replica_groups"), Opaque):  # Shardy would lose the mesh that they name.
            op["replica_groups"] = Dense(mesh_groups(op, groups), I64)
        if _target(op) == _ANNOTATION:
            if sharding is None or sharding.type == OpSharding.UNKNOWN or isinstance(op.result.type, TupleType):
                op.replace_with(op.operands)
                return
            listed = _UNSPECIFIED.search(str(op.get("backend_config", "")))
            unspecified = list(map(int, re.findall("[0-9]+", listed[1]))) if listed else []
            attributes = {"sharding": Opaque(f"#sdy.sharding{self._spelled(sharding, op.result.type, unspecified)}")}
            op.replace_with(Builder.before(op).op("sdy.sharding_constraint", op.operands, op.result_types, attributes))
        elif sharding is not None:
            leaves = list(sharding.tuple_shardings) or [sharding] * max(1, len(op.results))
            kinds = {leaf.type for leaf in leaves}
            gives_tuple = any(isinstance(type_, TupleType) for type_ in op.result_types)
            if kinds == {OpSharding.MAXIMAL}:
                op = _untupled(op) if gives_tuple else op
                mesh = self._meshes.of_one_core((leaves[0].tile_assignment_devices or [0])[0])
                op[SHARDING] = spell_per_value([spell(mesh, [])] * max(1, len(op.results)))
            elif OpSharding.MANUAL in kinds:
                raise NotForShardyError
            elif len(leaves) == len(op.results) and OpSharding.UNKNOWN not in kinds and not gives_tuple:
                op[SHARDING] = spell_per_value(list(map(self._spelled, leaves, op.result_types)))

    def _respell_signature(self, function: Function) -> None:
        pads = function is self._main and self._keeps_tiles

        def respelled(value: Value, notes: Dictionary) -> Dictionary:
            sharding = _sharding(notes) or (_REPLICATED if pads and SHARDING not in notes else None)
            notes = notes.without(XLA_SHARDING)
            is_inside_manual = (
                sharding is not None and sharding.type == OpSharding.MANUAL and function is not self._main
            )
            if sharding is None or is_inside_manual or isinstance(value.type, TupleType):
                return notes
            return notes.updated({SHARDING: Opaque(f"#sdy.sharding{self._spelled(sharding, value.type)}")})

        if pads:
            start, end = Builder.at_start(function.body, function), function.body.terminator
            for argument, notes in zip(function.arguments, function.argument_attributes, strict=True):
                if (full := _padded_type(own := argument.type, _sharding(notes))) is not own:
                    uses, argument.type = argument.uses, full
                    cut = sliced(start, argument, own)
                    for user, index in uses:
                        user.set_operand(index, cut)
            end.operands = [
                padded(Builder.before(end), result, _padded_type(result.type, _sharding(notes)))
                for result, notes in zip(end.operands, function.result_attributes, strict=True)
            ]
            function.update_signature()
        function.argument_attributes = list(map(respelled, function.arguments, function.argument_attributes))
        function.result_attributes = list(map(respelled, function.returned, function.result_attributes))

    def _spelled(self, sharding: OpSharding, type_: Type, unspecified: Sequence[int] = ()) -> str:
        return spell(*self._meshes.place(sharding, type_.rank or 0), unspecified)


def _padded_type(type_: Type, sharding: OpSharding | None) -> Type:
    """Return the least type around `type_` that `sharding` tiles evenly."""
    if sharding is None or sharding.type != OpSharding.OTHER:
        return type_
    if type_.static_shape is None:
        raise NotForShardyError
    sizes = zip(type_.static_shape, sharding.tile_assignment_dimensions, strict=False)
    return TensorType([size + -size % count for size, count in sizes], type_.element)


def _target(op: Op) -> str:
    target: str = op.get("call_target_name", "") if op.name == "stablehlo.custom_call" else ""
    return _SHARDYS_OWN.get(target, target) if len(op.operands) == 1 else target


def _sharding(attributes: Dictionary) -> OpSharding | None:
    if XLA_SHARDING not in attributes:
        return None
    sharding = read_sharding(spelled) if isinstance(spelled := attributes[XLA_SHARDING], str) else None
    if sharding is None or any(
        OpSharding.MANUAL in own.last_tile_dims for own in (sharding, *sharding.tuple_shardings)
    ):
        raise NotForShardyError
    return sharding


def _is_manual(attributes: Dictionary) -> bool:
    sharding = _sharding(attributes)
    return sharding is not None and any(own.type == OpSharding.MANUAL for own in (sharding, *sharding.tuple_shardings))


def _tiling_at(crossing: Op) -> OpSharding:
    """Return the sharding of the whole value that an op splits into shards, or joins from them."""
    holder = crossing if _target(crossing) == _TO_WHOLE else crossing.operands[0].op
    if holder is None or (sharding := _sharding(holder.attributes)) is None:
        raise NotForShardyError
    return sharding


def _untupled(op: Op) -> Op:
    """Replace a custom call that gives a tuple by one that gives its members. Shardy crashes on a sharded tuple."""
    members = hlo.leaves(op.result.type)
    is_flat = TupleType(members) is op.result.type
    is_unpacked = all(user.name == "stablehlo.get_tuple_element" for user in op.users)
    if op.name != "stablehlo.custom_call" or not (is_flat and is_unpacked and len(members) > 1):
        raise NotForShardyError
    call = Builder.before(op).op(op.name, op.operands, members, op.attributes)
    for user in op.users:
        user.replace_with(call.results[user["index"]])
    op.erase()
    return call
