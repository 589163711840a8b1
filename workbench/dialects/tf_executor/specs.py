"""The table of executor ops."""

from collections.abc import Callable
from typing import Any

from workbench.dialects.syntax import parse_terminator
from workbench.dialects.tf_executor import graph_syntax, v1_syntax, verifiers
from workbench.dialects.tf_executor.ops import CONTROL, FETCH, TOKEN, YIELD, Graph, Island
from workbench.ir import Dictionary, OpRecord, Type
from workbench.ir.attribute_parser import AttributeParser
from workbench.ir.registry import SPECS, TYPE_PARSERS, OpSpec, ResultGroups


def _named(*names: str) -> Callable[[OpRecord], ResultGroups]:
    groups = [(name, 1) for name in (*names, "control")]
    return lambda op: groups if len(op.results) == len(groups) else ()


def _outputs_and_control(op: OpRecord) -> ResultGroups:
    return ("outputs", len(op.results) - 1), ("control", 1)


def _node(name: str, parse: Any, print_: Any, verify: Any, results: Any = None, **more: Any) -> None:
    fields = {"parents": (Graph.NAME,), "regions": 0, **more}
    SPECS[f"tf_executor.{name}"] = OpSpec(parse=parse, print=print_, verify=verify, result_groups=results, **fields)


def _parse_type(parser: AttributeParser, name: str) -> Type:
    if (type_ := Type(f"!tf_executor.{name}")) not in (CONTROL, TOKEN):
        raise parser.error(f"there is no type {type_}", parser.position - len(type_.text))
    return type_


TYPE_PARSERS["tf_executor"] = _parse_type

for _name, _parent in (FETCH, Graph.NAME), (YIELD, Island.NAME):
    SPECS[_name] = OpSpec(
        parse=parse_terminator,
        print=graph_syntax.print_terminator,
        parents=(_parent,),
        regions=0,
        results=0,
        is_terminator=True,
    )

SPECS[Graph.NAME] = OpSpec(
    parse=graph_syntax.parse_graph,
    print=graph_syntax.print_graph,
    verify=verifiers.verify_graph,
    regions=1,
    terminator=FETCH,
)
_node(
    "island",
    graph_syntax.parse_island,
    graph_syntax.print_island,
    verifiers.verify_island,
    _outputs_and_control,
    regions=1,
    terminator=YIELD,
    hides_regions=graph_syntax.wraps_flat_op,
)

_PLAIN = v1_syntax.parse_plain, v1_syntax.print_plain
_node("Switch", *_PLAIN, verifiers.verify_switch, _named("falseOutput", "trueOutput"))
_node("Merge", *_PLAIN, verifiers.verify_merge, _named("output", "value_index"))
_node("Exit", *_PLAIN, verifiers.verify_forward, _named("output"))
_node("LoopCond", *_PLAIN, verifiers.verify_forward, _named("output"))
_node("ControlTrigger", v1_syntax.parse_trigger, v1_syntax.print_trigger, verifiers.verify_trigger)
_node("NextIteration.Sink", v1_syntax.parse_sink, v1_syntax.print_sink, verifiers.verify_sink)
_node(
    "NextIteration.Source",
    v1_syntax.parse_source,
    v1_syntax.print_source,
    verifiers.verify_source,
    _named("output", "token"),
)
_node(
    "_SwitchN",
    v1_syntax.parse_switch_n,
    v1_syntax.print_switch_n,
    verifiers.verify_switch_n,
    _outputs_and_control,
    inherent=frozenset({"num_outs"}),
)
_node(
    "Enter",
    v1_syntax.parse_enter,
    v1_syntax.print_enter,
    verifiers.verify_enter,
    _named("output"),
    inherent=frozenset({"frame_name", "is_constant", "parallel_iterations"}),
    defaults=Dictionary({"is_constant": False, "parallel_iterations": v1_syntax.DEFAULT_PARALLEL_ITERATIONS}),
)
