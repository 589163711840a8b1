"""From an `HloProto` to text, and back to a module that runs."""

from workbench.ir import Module, WorkbenchError
from workbench.protos import HloProto


def hlo_text(proto: HloProto) -> str:
    """The text that XLA's tools read, with every constant in full."""
    from workbench.xla import jaxlib

    try:
        return jaxlib.hlo_to_text(proto.hlo_module.SerializeToString())
    except jaxlib.XlaError as problem:
        raise WorkbenchError(f"XLA cannot read this HLO: {jaxlib.summary(problem)}") from None


def from_hlo(proto: HloProto) -> Module:
    """The StableHLO that XLA makes of `proto`."""
    from workbench.xla import jaxlib

    try:
        bytecode = jaxlib.hlo_to_bytecode(proto.hlo_module.SerializeToString())
    except jaxlib.XlaError as problem:
        raise WorkbenchError(f"XLA cannot read this HLO: {jaxlib.summary(problem)}") from None
    return jaxlib.read_bytecode(bytecode, proto.hlo_module.name)
