"""Dividing the body of a training loop into what the host, the embedding cores and the TensorCores do."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum

from workbench.analysis.side_effects import SideEffects
from workbench.dialects import tf
from workbench.dialects.tf.replication import (
    CLUSTER_NAME,
    METADATA,
    PARTITIONED_INPUT,
    PARTITIONED_OUTPUT,
    REPLICATED_INPUT,
    REPLICATED_OUTPUT,
)
from workbench.dialects.tf_device.ops import escaping_values
from workbench.ir import Builder, Function, Module, Op, Value, callee, symbol_users
from workbench.ops.interfaces import Forwards

MARK = "_embedding_pipelining"
STATUS, STATUS_OF = "tf.TPUCompilationResult", "_tpu_compilation_status"

_MOST_REPLICAS = 2**16
"""Each value that crosses from one part to another becomes a result for each replica."""


class Phase(IntEnum):
    """In the order in which one step runs them."""

    NON_TPU = 0
    SC_FORWARD = 1
    CORE_TPU = 2
    SC_BACKWARD = 3


@dataclass(frozen=True)
class Part:
    """The ops of one phase, with the values that they take from the rest of the body and give to it."""

    ops: Sequence[Op]
    inputs: Sequence[Value]
    outputs: Sequence[Value]


@dataclass(frozen=True)
class Step:
    """The body of a `tf.While` that has ops marked as the forward or the backward pass of embeddings."""

    loop: Op
    function: Function
    marked: dict[Op, Phase]

    @staticmethod
    def find(module: Module) -> "Step | None":
        """None if no op is marked; an error if the marks are not those of one loop's body."""
        marked = {op: _marked_phase(op) for op in module.walk() if MARK in op}
        if not marked:
            return None
        first = next(iter(marked))
        if Phase.SC_FORWARD not in marked.values():
            raise first.error("embedding backwards pass op with no forwards pass ops")
        for op in marked:
            if not isinstance(op.parent, Function) or op.block is not first.block:
                raise op.error(f"has {MARK}, but all such ops must be directly in the body of one loop")
        function = first.parent
        assert isinstance(function, Function)
        return Step(_loop_of(module, function), function, marked)

    def named(self, name: str) -> list[Op]:
        return [op for op in self.function.body.ops if op.name == name]

    def require_one(self, name: str) -> None:
        if len(self.named(name)) != 1:
            raise self.function.error(f"number of {name} in loop body is not 1")

    @property
    def header(self) -> list[Op]:
        """The metadata and the compilation status, of which each new cluster needs a copy."""
        return self.named(METADATA)[:1] + self.named(STATUS)[:1]

    def divide(self) -> dict[Phase, Part]:
        """Edit the body so that only host values pass between the phases, and return those."""
        phases = self._phases()
        for op in self.marked:
            op.discard(MARK)
        for op in reversed(self.function.body.ops_without_terminator):
            if _is_repeatable(op):
                _repeat_in_each_phase(op, phases)
        if not 0 < (replicas := self.header[0].require("num_replicas", int)) <= _MOST_REPLICAS:
            raise self.header[0].error(f"needs between 1 and {_MOST_REPLICAS} replicas, not {replicas}")
        for op in self.function.body.ops_without_terminator:
            for value in op.results if CLUSTER_NAME in op else ():
                _pass_through_host(value, phases, replicas)
        ops = self.function.body.ops_without_terminator
        return {phase: _part([op for op in ops if phases[op] is phase]) for phase in Phase}

    def _phases(self) -> dict[Op, Phase]:
        block = self.function.body
        ops = block.ops_without_terminator
        phases = dict.fromkeys(self.named(METADATA) + self.named(STATUS), Phase.SC_FORWARD)
        header = set(phases)
        phases |= self.marked

        def consumers(op: Op) -> list[Op]:
            return [user for inner in op.users if (user := block.ancestor_of(inner)) and user is not block.terminator]

        def spread(phase: Phase, *directions: Callable[[Op], Iterable[Op]]) -> None:
            pending = [op for op, own in phases.items() if own is phase and op not in header]
            for op in pending:
                for other in (other for direction in directions for other in direction(op) if other not in phases):
                    phases[other] = phase
                    pending.append(other)

        spread(Phase.SC_FORWARD, _producers)
        spread(Phase.SC_BACKWARD, consumers)
        phases |= {op: Phase.CORE_TPU for op in ops if CLUSTER_NAME in op and op not in phases}
        spread(Phase.CORE_TPU, _producers)
        spread(Phase.SC_BACKWARD, _producers)

        # No op may come in an earlier phase than one whose results or effects it waits for.
        effects, waits_until = SideEffects(Module.around(self.function)), dict[Op, Phase]()
        for op in ops:
            earliest = [phases[other] for other in _producers(op)]
            earliest += [waits_until[other] for other in effects.predecessors(op)]
            if op in header:
                waits_until[op] = max(earliest, default=Phase.NON_TPU)
                continue
            own = Phase.NON_TPU if op.name in (REPLICATED_OUTPUT, PARTITIONED_OUTPUT) else phases.get(op, Phase.NON_TPU)
            waits_until[op] = phases[op] = max([own, *earliest])
        return phases


def _marked_phase(op: Op) -> Phase:
    if op[MARK] not in ("forward", "backward"):
        raise op.error(f"embedding op has unknown {MARK} attribute value {op[MARK]}. It is 'forward' or 'backward'")
    return Phase.SC_FORWARD if op[MARK] == "forward" else Phase.SC_BACKWARD


def _loop_of(module: Module, function: Function) -> Op:
    users = symbol_users(module).get(function.symbol, [])
    if not users:
        raise function.error(f"unable to find while body user. Ops with {MARK} must be in a loop")
    for user in users:
        if user.name != "tf.While" or callee(user, "body") is not function:
            raise user.error(f"non while use of function. @{function.symbol} has ops with {MARK}")
    if len(users) > 1:
        raise users[1].error(f"multiple users of function. @{function.symbol} has ops with {MARK}")
    return users[0]


def _producers(op: Op) -> list[Op]:
    return [value.op for value in op.inputs if value.op]


def _part(ops: Sequence[Op]) -> Part:
    members = set(ops)
    inputs = dict.fromkeys(value for op in ops for value in op.inputs if value.op not in members)
    return Part(ops, list(inputs), escaping_values(ops))


def _later_users(value: Value, phases: dict[Op, Phase]) -> dict[Phase, list[Op]]:
    """The users of `value` in each phase after its own, in order."""
    assert value.op is not None
    found: dict[Phase, list[Op]] = {}
    users = {value.block.ancestor_of(user) for user in value.users}
    later = {user for user in users if user in phases and phases[user] > phases[value.op]}
    for op in value.block.ops if later else ():
        if op in later:
            found.setdefault(phases[op], []).append(op)
    return found


def _rewire(users: Sequence[Op], old: Value, new: Value) -> None:
    old.replace_uses(new, where=lambda user: old.block.ancestor_of(user) in users)


def _is_repeatable(op: Op) -> bool:
    """Whether `op` only brings a value or a handle into the cluster."""
    is_handle = op.has(Forwards) and all(map(tf.is_resource, op.result_types))
    return len(op.results) == 1 and (is_handle or op.name in (REPLICATED_INPUT, PARTITIONED_INPUT))


def _repeat_in_each_phase(op: Op, phases: dict[Op, Phase]) -> None:
    for phase, users in _later_users(op.result, phases).items():
        copy = Builder.after(op).insert(op.clone())
        phases[copy] = phase
        _rewire(users, op.result, copy.result)
    if not op.is_used:
        op.erase("nothing in its phase uses it")


def _pass_through_host(value: Value, phases: dict[Op, Phase], replicas: int) -> None:
    assert value.op is not None
    if not (later := _later_users(value, phases)):
        return
    output = Builder.after(value.op).op(REPLICATED_OUTPUT, [value], [value.type] * replicas, {"device": ""})
    phases[output] = phases[value.op]
    attributes = {"device": "", "index": -1, "is_mirrored_variable": False, "is_packed": False}
    for phase, users in later.items():
        input_ = Builder.before(users[0]).op(REPLICATED_INPUT, output.results, [value.type], attributes)
        phases[input_] = phase
        _rewire(users, value, input_.result)
