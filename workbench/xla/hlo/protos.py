"""From an `HloProto` to text, and back to a module that runs."""

from workbench.ir import Module, WorkbenchError
from workbench.protos import HloModuleProto, HloProto, decode
from workbench.xla import child


def hlo_text(proto: HloProto) -> str:
    """The text that XLA's tools read, with every constant in full."""
    from workbench.xla import jaxlib

    return jaxlib.hlo_to_text(proto.hlo_module.SerializeToString())


def text_of_serialized(data: bytes, file: str) -> str | None:
    """Return the text of a serialized `HloProto` or `HloModuleProto`; None if `data` is neither.

    XLA reads it in a child process, because it aborts on some malformed protos.
    """
    whole = decode(HloProto, data)
    for module in (whole and whole.hlo_module, decode(HloModuleProto, data)):
        if module and module.entry_computation_name and any(one.instructions for one in module.computations):
            try:
                return child.call(_text_of_module, module.SerializeToString())
            except WorkbenchError as error:
                raise WorkbenchError(f"cannot read {file}: {error.message}") from None
    return None


def _text_of_module(serialized: bytes) -> str:
    return hlo_text(HloProto(hlo_module=HloModuleProto.FromString(serialized)))


def from_hlo(proto: HloProto) -> Module:
    """The StableHLO that XLA makes of `proto`."""
    from workbench.xla import jaxlib

    return jaxlib.read_bytecode(jaxlib.hlo_to_bytecode(proto.hlo_module.SerializeToString()), proto.hlo_module.name)
