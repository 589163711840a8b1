"""Making a program for XLA of a StableHLO function, or of a single op."""

from collections.abc import Sequence

from workbench.ir import (
    Block,
    Builder,
    Dictionary,
    Function,
    Integer,
    Module,
    Op,
    Type,
    reachable_functions,
    referenced_functions,
    restore,
)
from workbench.runtime.distributed import devices_for
from workbench.runtime.loading import LoadedProgram
from workbench.runtime.scopes import Settings
from workbench.runtime.support import require_support
from workbench.runtime.tiles import Tiling
from workbench.xla import shardy
from workbench.xla.branches import has_branches, merge_blocks
from workbench.xla.hlo.partitions import replicate_what_is_unsharded
from workbench.xla.signatures import flatten_tuples, has_tuples, refine_shapes, rename_to_main


def _plain_entry(function: Function, types: Sequence[Type]) -> Function:
    """Return the `main` of a copy of the module: `function`, of one block, without tuples, and for these types."""
    module = restore(Module.around(function).snapshot())
    merge_blocks(module)
    rename_to_main(main := module.entry(function.symbol))
    if has_tuples(main):
        flatten_tuples(main)
    refine_shapes(main, [type_.static_shape for type_ in types])
    return module.entry("main")


def evaluable_entry(subject: tuple[Function, Sequence[Type]], settings: Settings) -> Function:
    """Return the function, or a copy with the same op ids that can be evaluated on arguments of these types."""
    function, types = subject
    if has_branches(module := Module.around(function)) or has_tuples(function) or function.signature.inputs != types:
        names = {op.id: op.name for op in module.walk()}
        function = _plain_entry(function, types)
        for op in Module.around(function).walk():  # An observer knows the ops by their ids before refinement.
            if op.id not in names and op.origins and names.get(op.origins[0]) == op.name:
                op.id = op.origins[0]
    require_support(function, settings.trust_edges, settings.tensorflow)
    return function


def whole_program(subject: tuple[Function, Sequence[Type], str], settings: Settings) -> LoadedProgram:
    """Load a function for arguments of these types and this precision, on the devices that its module asks for."""
    function, types, _ = subject
    module = Module.around(_plain_entry(function, types))
    program = _load(module, module.get("mhlo.num_replicas", 1), shardy.partition_count(module), settings.device)
    if program.transfers:
        raise program.transfers[0].op.error("exchanges values with a host module; run that module instead")
    return program


def single_op_program(subject: tuple[Op, Sequence[Type], int], settings: Settings) -> LoadedProgram:
    """Load one op, with the functions that it calls, for operands of these types and this many replicas."""
    op, types, replicas = subject
    body = Block(types)
    copy = body.append(op.clone(dict(zip(op.inputs, body.arguments, strict=True))))
    copy.discard(shardy.XLA_SHARDING, shardy.SHARDING)
    Builder.at_end(body, op).op("func.return", copy.results)
    module = Module.empty()
    called = [function for own in (op, *op.walk()) for function in referenced_functions(own)]
    module.body.extend(function.clone() for function in dict.fromkeys([*called, *reachable_functions(called)]))
    rename_to_main(main := module.add(Function.from_body("main", body, origin=op, visibility=None)))
    if has_tuples(main):
        flatten_tuples(main)
    if any(own.dialect == "sdy" or shardy.SHARDING in own for own in module.walk()):
        module.body.extend(mesh.clone() for mesh in Module.around(op).walk("sdy.mesh"))
    return _load(module, replicas, shardy.partition_count(module), "cpu")


def _load(module: Module, replicas: int, cores: int, device: str | None) -> LoadedProgram:
    """Load a module that is ours to edit. It gets a sharding for each argument and result, which `tiling_in` reads."""
    if cores > 1:
        module["mhlo.num_partitions"] = Integer(cores)
        if shardy.is_for_shardy(module):
            _settle_shardings(module.entry("main"), cores)
        else:
            replicate_what_is_unsharded(module)
    return LoadedProgram(module, devices_for(replicas * cores, device), cores)


def _settle_shardings(main: Function, cores: int) -> None:
    def is_even(type_: Type, notes: Dictionary) -> bool:
        tiling, shape = tiling_in(main, notes, cores), type_.static_shape or ()
        return tiling.whole_shape(tiling.tile_shape(shape)) == shape

    # Shardy would choose another sharding in place of one whose tiles are uneven.
    def even(types: Sequence[Type], described: Sequence[Dictionary]) -> list[Dictionary]:
        pairs = zip(types, described, strict=True)
        return [notes if is_even(type_, notes) else notes.without(shardy.SHARDING) for type_, notes in pairs]

    main.argument_attributes = even(main.signature.inputs, main.argument_attributes)
    main.result_attributes = even(main.signature.results, main.result_attributes)
    shardy.close_signature(main, cores)


def tiling_in(main: Function, notes: Dictionary, cores: int) -> Tiling:
    """Return how the cores share the argument or result of `main` that has the attributes `notes`."""
    if cores == 1:
        return Tiling()
    from workbench.xla.export.shardings import sharding_of

    sharding = sharding_of(main, notes)
    return Tiling() if sharding is None else Tiling.of(sharding)
