"""What makes executor ops well formed."""

from workbench.dialects.tf import HandleType, are_cast_compatible, without_ref
from workbench.dialects.tf_executor.ops import CONTROL, TOKEN, Graph, Island
from workbench.ir import I1, I32, Op, TensorType, Type, WorkbenchError


def verify_graph(op: Op) -> None:
    if op.operands or op.body.arguments:
        raise op.error("takes no operands or arguments")
    for child in op.body.ops:
        if type(child) is not Island and (not child.name.startswith("tf_executor.") or isinstance(child, Graph)):
            raise child.error("cannot be directly inside a graph; put it in an island")
    fetch = op.body.terminator
    fetched = _data_inputs(fetch)
    if fetched != op.result_types:
        raise fetch.error(f"fetches {list(fetched)}, but its graph returns {list(op.result_types)}")


def verify_island(op: Op) -> None:
    """A graph has one of these for each op, so this reads records, which is faster."""
    island = op.snapshot()
    body = island.regions[0][0]
    for operand in island.operands:
        if operand.type is not CONTROL:
            raise op.error("takes only control operands")
    if body.arguments:
        raise op.error("cannot have block arguments")
    yielded, results = body.ops[-1].operands, island.results
    if len(yielded) + 1 != len(results) or results[-1].type is not CONTROL:
        raise _disagreeing_yield(op)
    for index, value in enumerate(yielded):
        if value.type is CONTROL:
            raise op.body.terminator.error("cannot yield a control value")
        if value.type is not results[index].type:
            raise _disagreeing_yield(op)


def _disagreeing_yield(island: Op) -> WorkbenchError:
    last = island.body.terminator
    return last.error(f"yields {list(last.operand_types)}, but its island returns {list(island.result_types)}")


def _data_inputs(op: Op) -> tuple[Type, ...]:
    types = op.operand_types
    count = types.index(CONTROL) if CONTROL in types else len(types)
    if any(type_ is not CONTROL for type_ in types[count:]):
        raise op.error("has a data operand after a control operand")
    return types[:count]


def _data(op: Op, inputs: int | None, outputs: int) -> tuple[tuple[Type, ...], tuple[Type, ...]]:
    """The types of the data operands and results, after checking how many there are."""
    taken = _data_inputs(op)
    if len(taken) != inputs and not (inputs is None and taken):
        raise op.error(f"needs {inputs or 'one or more'} data operands, not {len(taken)}")
    if op.result_types[outputs:] != (CONTROL,):
        raise op.error(f"needs {outputs} data results and then a control result")
    return taken, op.result_types[:outputs]


def _require_forwardable(op: Op, source: Type, target: Type) -> None:
    if not isinstance(source, TensorType) or not isinstance(target, TensorType):
        raise op.error(f"forwards tensors, but has {source} and {target}")
    if without_ref(target) is not target and source.element is not target.element:
        raise op.error(f"cannot make the reference {target} from {source}")
    if not are_cast_compatible(_bare(source), _bare(target)):
        raise op.error(f"cannot forward a {source} as a {target}")


def _bare(type_: Type) -> Type:
    """Which handle is forwarded is decided at run time, so what each holds need not agree."""
    element = without_ref(type_.element)
    return TensorType(type_.shape, HandleType(element.kind) if isinstance(element, HandleType) else element)


def _verify_switching(op: Op, count: int, selector_element: Type) -> None:
    (data, selector), outputs = _data(op, 2, count)
    if not isinstance(selector, TensorType) or selector.element is not selector_element:
        raise op.error(f"chooses by a tensor of {selector_element}, not by a {selector}")
    for output in outputs:
        _require_forwardable(op, data, output)


def verify_switch(op: Op) -> None:
    _verify_switching(op, 2, I1)


def verify_switch_n(op: Op) -> None:
    if (count := op.require("num_outs", int)) < 1:
        raise op.error("needs at least one output")
    if type(count) is not int:  # The custom syntax has no place for another type.
        raise op.error("needs an i64 for attribute 'num_outs'")
    _verify_switching(op, count, I32)


def verify_merge(op: Op) -> None:
    inputs, (output, _) = _data(op, None, 2)
    for source in inputs:
        _require_forwardable(op, source, output)


def verify_forward(op: Op) -> None:
    (source,), (target,) = _data(op, 1, 1)
    _require_forwardable(op, source, target)


def verify_enter(op: Op) -> None:
    op.require("frame_name", str)
    for name, kind in ("parallel_iterations", int), ("is_constant", bool):
        if name in op and type(op[name]) is not kind:
            raise op.error(f"has the wrong kind of value for attribute '{name}': {op[name]!r}")
    verify_forward(op)


def verify_source(op: Op) -> None:
    if _data(op, 0, 2)[1][1] is not TOKEN or op.results[1].use_count != 1:
        raise op.error("must give its token to exactly one NextIteration.Sink")


def verify_sink(op: Op) -> None:
    source = op.operands[0].producer("tf_executor.NextIteration.Source") if op.operands else None
    if source is None or len(inputs := _data_inputs(op)) != 2 or inputs[0] is not TOKEN:
        raise op.error("needs a token straight from a NextIteration.Source, and one input")
    if op.results:
        raise op.error("has no results")
    if not are_cast_compatible(inputs[1], source.results[0].type):
        raise op.error(f"takes a {inputs[1]}, but its source gives a {source.results[0].type}")


def verify_trigger(op: Op) -> None:
    _data(op, 0, 0)
