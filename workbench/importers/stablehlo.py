"""StableHLO bytecode, as JAX and `jax.export` write it."""

from workbench.ir import Module

_MAGIC = b"ML\xefR"


def is_bytecode(data: bytes) -> bool:
    return data.startswith(_MAGIC)


def read_bytecode(data: bytes, file: str = "-") -> Module:
    """The module in MLIR bytecode or in a portable artifact. Errors name `file`."""
    from workbench.xla import jaxlib

    return jaxlib.read_bytecode(data, file)
