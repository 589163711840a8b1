"""Syntax and verifiers of the device ops."""

from workbench.dialects.syntax import parse_terminator, print_terminator, terminated_block
from workbench.dialects.tf.specs import require_compatible
from workbench.dialects.tf_device.ops import (
    CLUSTER_FUNC,
    LAUNCH_FUNC,
    RETURN,
    Cluster,
    Launch,
    ParallelExecute,
    Replicate,
)
from workbench.ir import I32, DenseArray, Dictionary, Location, Op, OpRecord, Symbol, WorkbenchError, callee, types_of
from workbench.ir.limits import MAX_RESULTS
from workbench.ir.parser import Argument, Parser
from workbench.ir.printer import Printer
from workbench.ir.registry import SPECS, OpSpec
from workbench.ir.strings import quote


def _parse_replicate(parser: Parser, name: str, location: Location) -> Op:
    def input_() -> tuple[bool, list[str], Argument]:
        is_packed = not parser.peek("[")
        names = [parser.use()] if is_packed else parser.enclosed("[]", parser.use)
        parser.expect("as")
        return is_packed, names, parser.argument()

    inputs = sorted(parser.enclosed("()", input_) if parser.peek("(") else [], key=lambda item: item[0])
    attributes = parser.dictionary()
    if not isinstance(n := attributes.get("n"), int) or not 2 <= n <= MAX_RESULTS:
        raise WorkbenchError(f"{name} needs 'n', the number of replicas, to be at least 2", location)
    operands = []
    for is_packed, names, argument in inputs:
        if not is_packed and len(names) != n:
            raise WorkbenchError(f"{argument.name} has {len(names)} operands for {n} replicas", location)
        operands += parser.values(names, [parser.known_type(use) or argument.type for use in names], location)
    packed = sum(is_packed for is_packed, _, _ in inputs)
    attributes = attributes.without("operand_segment_sizes").updated(
        {"operandSegmentSizes": DenseArray([len(operands) - packed, packed], I32)}
    )
    body = parser.region([argument for _, _, argument in inputs])
    returned = terminated_block(body, RETURN, name, location).terminator.operand_types
    types = parser.enclosed("()", parser.type) if parser.accept(":") else parser.implied_results(returned, n, location)
    return parser.op(name, operands, types, attributes, location, [body])


def _print_replicate(printer: Printer, op: OpRecord) -> None:
    n, (replicated, _) = op.attributes["n"], op.attributes["operandSegmentSizes"]
    sources = [f"[{printer.values(op.operands[start : start + n])}]" for start in range(0, replicated, n)]
    sources += [printer.values([packed]) for packed in op.operands[replicated:]]
    pairs = zip(sources, op.body.arguments, strict=False)
    inputs = ", ".join(f"{source} as {printer.values([argument])}: {argument.type}" for source, argument in pairs)
    printer.write(f"{f'({inputs})' if inputs else ''}{printer.attributes(op.attributes, 'operandSegmentSizes')} ")
    printer.region(op.regions[0])
    # TensorFlow's syntax has no place for results whose types are only compatible with what the body returns.
    types = [result.type for result in op.results]
    if types != [value.type for last in op.body.ops[-1:] for value in last.operands for _ in range(n)]:
        printer.write(f" : ({', '.join(map(str, types))})")


def _verify_replicate(op: Op) -> None:
    assert isinstance(op, Replicate)
    n, sizes = op.require("n", int), op.require("operandSegmentSizes", DenseArray)
    if not 2 <= n <= MAX_RESULTS:
        raise op.error("needs 'n', the number of replicas, to be at least 2")
    for alias, devices in op.require("devices", Dictionary).items() if "devices" in op else ():
        if not isinstance(devices, tuple) or len(devices) != n or set(map(type, devices)) != {str}:
            raise op.error(f"needs a list of {n} device names for {alias}")
    if sizes.element is not I32 or len(sizes) != 2 or min(sizes) < 0 or sum(sizes) != len(op.operands) or sizes[0] % n:
        raise op.error(f"cannot share {len(op.operands)} operands in segments {list(sizes)} among {n} replicas")
    if len(op.body.arguments) != sizes[0] // n + sizes[1]:
        raise op.error(f"has {len(op.body.arguments)} arguments for {sizes[0] // n + sizes[1]} inputs")
    for argument in op.body.arguments:
        inputs = op.operands_of(argument)[: 1 if op.is_packed(argument) else n]
        copies = [argument.type] * len(inputs)
        require_compatible(op, "operands", types_of(inputs), f"copies of argument {argument.index}", copies)
    returned = op.body.terminator.operand_types
    if len(op.results) != n * len(returned):
        raise op.error(f"has {len(op.results)} results, but {n * len(returned)} values returned by its replicas")
    copies = [type_ for type_ in returned for _ in range(n)]
    require_compatible(op, "results", op.result_types, "values returned by its replicas", copies)


def _verify_parallel_execute(op: Op) -> None:
    assert isinstance(op, ParallelExecute)
    if not op.regions:
        raise op.error("needs at least one region")
    returned = tuple(type_ for block in op.blocks for type_ in block.terminator.operand_types)
    if returned != op.result_types:
        raise op.error(f"has the results {list(op.result_types)}, but its regions return {list(returned)}")


def _verify_launch(op: Op) -> None:
    op.require("device", str)


def _transfer(host: str, *, sends: bool) -> OpSpec:
    """Return the spec of `send %value "key" "host" : type` or of `receive "key" "host" : type`."""

    def parse(parser: Parser, name: str, location: Location) -> Op:
        names = [parser.use()] if sends else []
        address = {"key": parser.string(), host: parser.string()}
        attributes = parser.optional_dictionary().updated(address)
        parser.expect(":")
        types = [parser.type()]
        operands = parser.values(names, types, location) if sends else []
        return parser.op(name, operands, () if sends else types, attributes, location)

    def print_(printer: Printer, op: OpRecord) -> None:
        value = f" {printer.values(op.operands)}" if sends else ""
        address = f" {quote(op.attributes['key'])} {quote(op.attributes[host])}"
        others = printer.attributes(op.attributes, "key", host)
        printer.write(f"{value}{address}{others} : {printer.types(op.operands or op.results)}")

    def verify(op: Op) -> None:
        op.require("key", str)
        op.require(host, str)

    inherent = frozenset({"key", host})
    return OpSpec(inherent, parse=parse, print=print_, verify=verify, regions=0, operands=int(sends), results=1 - sends)


def _verify_cluster_func(op: Op) -> None:
    callee(op, "func")


def _verify_launch_func(op: Op) -> None:
    op.require("func", Symbol)


SPECS[RETURN] = OpSpec(parse=parse_terminator, print=print_terminator, regions=0, results=0, is_terminator=True)
SPECS[Cluster.NAME] = OpSpec(frozenset({"policy"}), regions=1, terminator=RETURN)
SPECS[Launch.NAME] = OpSpec(frozenset({"device"}), verify=_verify_launch, regions=1, terminator=RETURN)
SPECS[CLUSTER_FUNC] = OpSpec(frozenset({"func"}), verify=_verify_cluster_func, regions=0, refers_to_symbols=True)
SPECS[LAUNCH_FUNC] = OpSpec(frozenset({"device", "func"}), verify=_verify_launch_func, regions=0)
SPECS["tf_device.send"] = _transfer("dst_host", sends=True)
SPECS["tf_device.receive"] = _transfer("src_host", sends=False)
SPECS[ParallelExecute.NAME] = OpSpec(verify=_verify_parallel_execute, terminator=RETURN)
SPECS[Replicate.NAME] = OpSpec(
    inherent=frozenset({"devices", "n", "operandSegmentSizes"}),
    parse=_parse_replicate,
    print=_print_replicate,
    verify=_verify_replicate,
    regions=1,
    terminator=RETURN,
)
