"""What one op does beside computing its results, leaving aside its regions and callees."""

from enum import Flag, auto
from functools import cache
from typing import NamedTuple

from workbench.dialects.tf import facts, is_resource
from workbench.dialects.tf.facts import traits_of
from workbench.ir import Op, Value
from workbench.ops.definition import definition
from workbench.ops.interfaces import Executes, MustExecute, Reads, Stateful, TakesReference, Writes


class Access(Flag):
    READ = auto()
    WRITE = auto()
    ALLOCATE = auto()
    UPDATE = READ | WRITE


class State(NamedTuple):
    """Something that ops change without holding a handle to it, such as a random generator."""

    kind: str
    instance: str | None = ""
    """Ops are ordered only within one instance. With None, the op is ordered against no other."""

    @property
    def is_channel(self) -> bool:
        """Sends and receives are not ordered against unknown ops, which may be what they wait for."""
        return self.kind in ("send", "receive")


UNKNOWN_STATE = State("unknown")
"""May be any variable or state."""

MUST_EXECUTE = State("must execute", None)


class Effect(NamedTuple):
    target: Value | State
    access: Access


_UNKNOWN_EFFECTS = (Effect(UNKNOWN_STATE, Access.UPDATE),)

_PURE_DIALECTS = ("arith", "chlo", "mhlo", "shape", "stablehlo", "tensor")
_IMPURE_HLO = ("after_all", "custom_call", "infeed", "outfeed", "recv", "rng", "send")
_PURE_OPS = ("func.constant", "func.return", "tf.Yield", "tf_device.return", "tf_executor.yield", "workbench.update")


@cache
def is_effect_free(name: str) -> bool:
    """Whether ops of this name have no effects of their own."""
    dialect, _, short_name = name.partition(".")
    if name in _PURE_OPS or (dialect in _PURE_DIALECTS and short_name not in _IMPURE_HLO):
        return True
    known = facts(name)
    # TensorFlow does not call an op stateful for updating a reference.
    if known is None or TakesReference in definition(name).trait_by_class:
        return False
    return "pure" in known.traits if "registered" in known.traits else "stateful" not in known.traits


def declares_effects(name: str) -> bool:
    """Whether TensorFlow says exactly what ops of this name touch."""
    return "declares_effects" in traits_of(name)


def own_effects(op: Op) -> tuple[Effect, ...]:
    """What `op` reads, writes and allocates. An op that does not say may update `UNKNOWN_STATE`."""
    if is_effect_free(op.name) or op.get("is_stateless") is True:
        return ()
    if op.name == "tf.XlaCallModule":
        return _UNKNOWN_EFFECTS if op.get("function_list") else ()
    if op.name in ("stablehlo.custom_call", "mhlo.custom_call") and not op.get("has_side_effect"):
        return ()
    if not declares_effects(op.name):
        return _UNKNOWN_EFFECTS
    allocations = [Effect(result, Access.ALLOCATE) for result in op.results if is_resource(result.type)]
    return (*_state_effects(op), *_operand_effects(op), *allocations) or _UNKNOWN_EFFECTS


def must_execute(op: Op) -> bool:
    """Whether `op` has to run although nothing depends on it."""
    return op.has(MustExecute) and declares_effects(op.name)


def _state_effects(op: Op) -> list[Effect]:
    effects = [Effect(MUST_EXECUTE, Access.WRITE)] if op.has(MustExecute) else []
    if state := Stateful.of(op):
        access = Access.READ if state.only_reads else Access.WRITE
        effects += [Effect(State(kind, state.instance), access) for kind in state.kinds]
    return effects


def _operand_effects(op: Op) -> list[Effect]:
    handles = [operand for operand in op.operands if is_resource(operand.type)]
    if op.has(Executes):
        updates = op.get("device_var_updates_indices")
        if isinstance(updates, tuple) and len(updates) == len(handles):
            pairs = zip(handles, updates, strict=True)
            return [Effect(handle, Access.READ if update == -1 else Access.UPDATE) for handle, update in pairs]
    access = Access.READ if op.has(Reads) else Access.WRITE if op.has(Writes) else Access.UPDATE
    return [Effect(handle, access) for handle in handles]
