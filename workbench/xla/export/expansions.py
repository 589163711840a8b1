"""Ops that have no instruction, and are spelled out in those that have."""

from functools import lru_cache
from typing import Any

from workbench.dialects.stablehlo import implied_broadcast
from workbench.interrupts import import_uninterrupted
from workbench.ir import Block, Builder, Dictionary, Function, Module, Op, TensorType, Type, WorkbenchError
from workbench.xla.export.emitter import Emitter, Instruction, rule
from workbench.xla.export.indexing import broadcast

_UNARY = """
    _asin_acos_kernel acos acosh asin asinh atan atanh bessel_i1e conj constant_like cosh digamma erf_inv erfc is_inf
    is_neg_inf is_pos_inf lgamma sinh square
"""
_BINARY = "mulhi next_after polygamma zeta"
_BROADCASTING = """
    add and atan2 compare complex divide maximum minimum multiply next_after or polygamma power remainder select
    shift_left shift_right_arithmetic shift_right_logical subtract xor zeta
"""


@rule(*(f"chlo.{name}" for name in (_UNARY + _BINARY).split()))
def _chlo(emit: Emitter, op: Op) -> list[Instruction]:
    return _expand(emit, op, emit.operands)


@rule(*(f"chlo.broadcast_{name}" for name in _BROADCASTING.split()))
def _broadcasting(emit: Emitter, op: Op) -> list[Instruction]:
    shape = op.result.type.shape or ()

    def filled(value: Instruction) -> Instruction:
        if value.type.shape == shape:
            return value
        return broadcast(emit, value, TensorType(shape, value.type.element), implied_broadcast(op, value.type))

    return _expand(emit, op, list(map(filled, emit.operands)))


def _expand(emit: Emitter, op: Op, operands: list[Instruction]) -> list[Instruction]:
    types, attributes = tuple(operand.type for operand in operands), op.attributes.without("broadcast_dimensions")
    try:
        return emit.expand(_expansion(op.name, types, op.result_types, attributes), operands)
    except WorkbenchError as error:
        raise op.error(f"cannot be lowered to HLO: {error.message}") from None


@lru_cache(maxsize=256)
def _expansion(name: str, inputs: tuple[Type, ...], results: tuple[Type, ...], attributes: Dictionary) -> Function:
    from workbench.xla import jaxlib

    body, module = Block(inputs), Module.empty()
    build = Builder.at_end(body, ())
    build.op("func.return", build.op(name, body.arguments, results, attributes).results)
    module.add(Function.from_body("main", body, visibility=None))
    return _in_stablehlo(jaxlib.without_chlo(module))


@rule("einsum", "unary_einsum")
def _einsum(emit: Emitter, op: Op) -> list[Instruction]:
    from workbench.xla import jaxlib

    jnp = import_uninterrupted("jax.numpy")

    def compute(*operands: Any) -> Any:
        return jnp.einsum(op["einsum_config"], *operands).astype(op.result.type.dtype)

    try:
        module = jaxlib.lower(compute, op.operand_types)
    except (ValueError, TypeError) as problem:
        raise op.error(f"does not suit its operands: {problem}") from None
    if (computed := module.entry("main").signature.results) != op.result_types:
        raise op.error(f"computes a {computed[0]}, not a {op.result.type}")
    return emit.expand(_in_stablehlo(module), emit.operands)


def _in_stablehlo(module: Module) -> Function:
    main = module.entry("main")
    for op in main.walk():
        if op.dialect != "stablehlo" and op is not main.body.terminator:
            raise WorkbenchError(f"its expansion needs {op.name}")
    return main
