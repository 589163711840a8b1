"""What one op does beside computing its results, leaving aside its regions and callees."""

from collections.abc import Callable
from enum import Flag, auto
from functools import cache
from typing import NamedTuple

from workbench.dialects.tf import facts, is_resource
from workbench.ir import Op, Value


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

_READERS = frozenset(
    f"tf.{name}"
    for name in (
        "IteratorToStringHandle", "LookupTableExportV2", "LookupTableFindV2", "LookupTableSizeV2",
        "MultiDeviceIteratorToStringHandle", "ReadVariableOp", "ResourceGather", "ResourceGatherNd",
        "SerializeIterator", "TensorArrayConcatV3", "TensorArrayGatherV3", "TensorArrayReadV3", "TensorArraySizeV3",
        "VarIsInitializedOp", "VariableShape",
    )
)  # fmt: skip


def _instance(*attributes: str) -> Callable[[Op], str | None]:
    return lambda op: ";".join(str(op.get(name, "")) for name in attributes)


def _unless_given_tokens(op: Op) -> str | None:
    return None if any(is_resource(operand.type) for operand in op.operands) else ""


class _StateRule(NamedTuple):
    prefixes: tuple[str, ...]
    kinds: tuple[str, ...]
    instance: Callable[[Op], str | None] = _instance()
    access: Access = Access.WRITE


_RENDEZVOUS = _instance("send_device", "send_device_incarnation", "recv_device", "tensor_name")
_EMBEDDING_READERS = ("LoadTPUEmb", "RetrieveTPUEmb", "RecvTPUEmb", "SendTPUEmb", "XlaRecvTPUEmb", "XlaSendTPUEmb")

# The first rule with a prefix of the op's name applies. Only ops that declare their effects get here.
_STATE_RULES = (
    _StateRule(_EMBEDDING_READERS, ("embedding", MUST_EXECUTE.kind), access=Access.READ),
    _StateRule(("EnqueueTPUEmbedding",), ("embedding",), _instance("device_ordinal")),
    _StateRule(("DynamicEnqueueTPUEmbedding",), ("embedding",)),
    _StateRule(("_Send", "_HostSend"), ("send",), _RENDEZVOUS),
    _StateRule(("_Recv", "_HostRecv"), ("receive",), _RENDEZVOUS),
    _StateRule(("_XlaSendFromHost",), ("send",), _instance("key")),
    _StateRule(("_XlaRecvAtHost",), ("receive",), _instance("key")),
    _StateRule(("Send", "XlaSend"), ("send",)),
    _StateRule(("Recv", "XlaRecv"), ("receive",)),
    _StateRule(("XlaHostCompute", "_XlaHostComputeMlir"), ("send", "receive", "host compute")),
    _StateRule(("RandomUniformInt",), ("random generator",)),
    _StateRule(("RandomUniform",), ("random generator",), lambda op: str(op.id)),
    _StateRule(("Random",), ("random generator",)),
    _StateRule(("Collective",), ("collective",), _unless_given_tokens),
    _StateRule(("NcclAllReduce",), ("nccl",), _instance("device")),
    _StateRule(("TPUExecute",), ("TPU",)),
    _StateRule(("XlaLaunch",), ("XLA launch",)),
    _StateRule(("GlobalIterId",), ("iteration",), lambda op: None),
    _StateRule(("_XlaRun",), ("XLA run",)),
    _StateRule(("GeneratorDataset",), ("generator",)),
    _StateRule(("RecordEventMetricForTensor",), ("event metrics",)),
    _StateRule(("WriteTrainingPredictions",), ("predictions",)),
    _StateRule(
        ("CheckNumerics", "TPUCompil", "_TPUCompileMlir", "_XlaCompileMlirPlaceholder", "_InternalTestMustExecute"),
        (MUST_EXECUTE.kind,),
    ),
)


@cache
def is_effect_free(name: str) -> bool:
    """Whether ops of this name have no effects of their own."""
    dialect, _, short_name = name.partition(".")
    if name in _PURE_OPS or (dialect in _PURE_DIALECTS and short_name not in _IMPURE_HLO):
        return True
    known = facts(name)
    if known is None:
        return False
    return "pure" in known.traits if "registered" in known.traits else "stateful" not in known.traits


@cache
def declares_effects(name: str) -> bool:
    """Whether TensorFlow says exactly what ops of this name touch."""
    known = facts(name)
    return known is not None and "declares_effects" in known.traits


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
    rule = _state_rule(op.name)
    return rule is not None and MUST_EXECUTE.kind in rule.kinds


@cache
def _state_rule(name: str) -> _StateRule | None:
    if is_effect_free(name) or not declares_effects(name):
        return None
    return next((rule for rule in _STATE_RULES if name.removeprefix("tf.").startswith(rule.prefixes)), None)


def _state_effects(op: Op) -> list[Effect]:
    if (rule := _state_rule(op.name)) is None:
        return []
    return [
        Effect(MUST_EXECUTE, Access.WRITE)
        if kind == MUST_EXECUTE.kind
        else Effect(State(kind, rule.instance(op)), rule.access)
        for kind in rule.kinds
    ]


def _operand_effects(op: Op) -> list[Effect]:
    handles = [operand for operand in op.operands if is_resource(operand.type)]
    if op.name == "tf.TPUExecuteAndUpdateVariables":
        updates = op.get("device_var_updates_indices")
        if isinstance(updates, tuple) and len(updates) == len(handles):
            pairs = zip(handles, updates, strict=True)
            return [Effect(handle, Access.READ if update == -1 else Access.UPDATE) for handle, update in pairs]
    access = Access.READ if op.name in _READERS else Access.WRITE if op.name == "tf.AssignVariableOp" else Access.UPDATE
    return [Effect(handle, access) for handle in handles]
