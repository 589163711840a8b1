"""The shapes of what a device program receives from the host."""

from workbench.ir import Op, TensorType, Type, parse_module
from workbench.passes import expand
from workbench.passes.preparation.workbench_specialize_inputs import SpecializeInputs


def received_types(op: Op) -> list[Type]:
    """The static result types of a host transfer: as declared, or as they follow from the host's computation."""
    types = list(op.result_types)
    if not all(type_.is_static for type_ in types):
        if text := op.get("host_mlir_module"):
            types = _inferred_types(op, text)
        elif shapes := op.get("shapes") or ([op["shape"]] if "shape" in op else ()):
            types = [TensorType(shape.shape, type_.element) for shape, type_ in zip(shapes, types, strict=False)]
    if len(types) != len(op.results):
        raise op.error(f"has {len(op.results)} results, but the host is said to send {len(types)}")
    for index, type_ in enumerate(types):
        if not type_.is_static:
            raise op.error(f"receives a {type_} from the host as result #{index}; a device needs its static shape")
    return types


def _inferred_types(op: Op, text: str) -> list[Type]:
    host = parse_module(text)
    function = host.entry("host_func")
    specialize = SpecializeInputs(tuple(type_.text for type_ in op.operand_types), function.symbol)
    for step in expand([specialize, "tf-shape-inference"]):
        step.pass_.apply(host)
    return list(function.signature.results)
