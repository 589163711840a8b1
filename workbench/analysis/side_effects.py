"""Which ops have effects, and which of those must keep their order."""

from collections.abc import Iterable, Iterator, Mapping

from workbench.analysis.effect_order import EffectOrder
from workbench.analysis.resource_aliases import Resource, ResourceAliases
from workbench.dialects.tf import is_resource
from workbench.dialects.tf_device import ParallelExecute, Replicate
from workbench.dialects.tf_executor import FETCH, Graph, Island
from workbench.dialects.tf_executor.parallel_ids import parallel_branches
from workbench.ir import Block, Function, Op, Value
from workbench.ops.control_flow import Call, Caller, ControlFlow, DeviceCall, Loop, Wrapper
from workbench.ops.effects import UNKNOWN_STATE, Access, Effect, State, is_effect_free, must_execute, own_effects

__all__ = ["UNKNOWN_STATE", "Access", "SideEffects", "is_erasable", "is_pure", "must_execute", "own_effects"]


def is_pure(op: Op) -> bool:
    """Whether `op` only computes its results from its operands, regions and callees included."""
    if not op.regions and not op.has(Caller):
        return not own_effects(op)
    return next(_effects_within(op), None) is None


def is_erasable(op: Op) -> bool:
    """Whether `op` may go once its results are unused: it at most reads and allocates. Terminators are not asked.

    As in TensorFlow, control flow, `tf_device` ops and stateful calls stay, whatever is in them.
    """
    if not op.regions and not op.has(Caller):
        return "is_stateless" not in op and not any(Access.WRITE in effect.access for effect in own_effects(op))
    return is_effect_free(op.name) and not any(Access.WRITE in effect.access for effect in _effects_within(op))


def _effects_within(root: Op) -> Iterator[Effect]:
    """The effects of `root` and of all that it runs. Handles are those of the function that an op is in."""
    pending, entered = [root], set[Function]()
    for op in pending:
        if op.get("is_stateless") is True or op.name == FETCH:
            continue
        if (caller := Caller.of(op)) and (functions := caller.functions):
            blocks = [block for function in functions if function not in entered for block in function.blocks]
            entered.update(functions)
        else:
            blocks = op.blocks
            if not _only_runs_regions(op):
                yield from own_effects(op)
        pending += [nested for block in blocks for nested in block.ops]


class SideEffects:
    """The control dependencies between the ops of each block.

    A block is analysed when it is first asked about, and the answers are kept: ask before editing it.
    A call updates every handle that it is given, as in TensorFlow; with `exact_calls`, only those that it may write.
    """

    def __init__(self, scope: Op, *, exact_calls: bool = False) -> None:
        self.aliases = ResourceAliases(scope)
        self._exact_calls = exact_calls
        self._written: dict[Function, set[Resource]] = {}
        self._accesses: dict[Op, dict[Resource, Access]] = {}
        self._predecessors: dict[Op, list[Op]] = {}
        self._successors: dict[Op, list[Op]] = {}
        self._sinks: dict[Block, list[Op]] = {}

    def accesses(self, op: Op) -> Mapping[Resource, Access]:
        """What `op`, with its regions and callees, may do to each resource that it is ordered by."""
        if not op.regions and not op.has(Caller) and is_effect_free(op.name):
            return {}
        if op not in self._accesses:
            found: dict[Resource, Access] = {}
            for resource, access in self._find_accesses(op):
                if not isinstance(resource, State) or resource.instance is not None:
                    found[resource] = found.get(resource, access) | access
            self._accesses[op] = found
        return self._accesses[op]

    def predecessors(self, op: Op) -> list[Op]:
        """The ops of its block that `op` directly has to wait for, in program order."""
        self._analyse(op.block)
        return self._predecessors.get(op, [])

    def successors(self, op: Op) -> list[Op]:
        """The ops of its block that directly have to wait for `op`, in program order."""
        self._analyse(op.block)
        return self._successors.get(op, [])

    def sinks(self, block: Block) -> list[Op]:
        """The ops with effects that no other op of `block` has to wait for, in program order."""
        self._analyse(block)
        return self._sinks[block]

    def _analyse(self, block: Block) -> None:
        if block in self._sinks:
            return
        order, position = EffectOrder(), dict[Op, int]()
        is_graph = isinstance(block.parent, Graph)
        for op in block.ops:
            if is_graph:
                order.enter(parallel_branches(op.body.first or op) if isinstance(op, Island) else {})
            if accesses := self.accesses(op):
                position[op] = len(position)
                predecessors = order.add(op, accesses, is_last=op.name == FETCH)
                self._predecessors[op] = sorted(predecessors, key=position.__getitem__)
                for predecessor in self._predecessors[op]:
                    self._successors.setdefault(predecessor, []).append(op)
        self._sinks[block] = [op for op in position if op not in self._successors]

    def _find_accesses(self, op: Op) -> Iterator[tuple[Resource, Access]]:
        if op.get("is_stateless") is True:
            return
        if (caller := Caller.of(op)) and caller.functions:
            yield from self._call_accesses(op)
            return
        for block in op.blocks:
            for nested in block.ops_without_terminator:
                yield from self.accesses(nested).items()
        if not _only_runs_regions(op):
            for target, access in own_effects(op):
                for resource in self.aliases.resources(target) if isinstance(target, Value) else [target]:
                    yield resource, access

    def _call_accesses(self, op: Op) -> list[tuple[Resource, Access]]:
        """A callee may update any handle that it is given, and whatever it reaches by itself."""
        effects = list(_effects_within(op))
        handles = _handles((*op.operands, *op.results))
        if not effects and not handles and (op.has(Call) or op.has(DeviceCall)):
            return []
        found = [(resource, Access.UPDATE) for handle in handles for resource in self.aliases.resources(handle)]
        if self._exact_calls:
            written = {UNKNOWN_STATE, *self._written_by_call(op)}
            found = [(resource, access if resource in written else Access.READ) for resource, access in found]
        for target, access in effects:
            if isinstance(target, Value):
                found += [(item, access) for item in self.aliases.resources(target) if isinstance(item, State)]
            elif target.instance is not None:
                found.append((target, access))
        return found or [(UNKNOWN_STATE, Access.UPDATE)]

    def _written_by_call(self, op: Op) -> Iterator[Resource]:
        caller = Caller.cast(op)
        for function in caller.functions:
            if function not in self._written:
                self._written[function] = {UNKNOWN_STATE}  # What a recursive call sees.
                accesses = (item for nested in function.body.ops for item in self.accesses(nested).items())
                self._written[function] = {resource for resource, access in accesses if Access.WRITE in access}
            written = self._written[function]
            # A loop that hands a variable on to another position may write it there.
            is_sure = not op.has(Loop) or all(len(self.aliases.resources(v)) == 1 for v in _handles(op.results))
            for operand, argument in zip(caller.inputs, function.arguments, strict=False):
                if is_resource(operand.type):
                    own = (UNKNOWN_STATE, *self.aliases.resources(argument))
                    if not (is_sure and written.isdisjoint(own)):
                        yield from self.aliases.resources(operand)


def _only_runs_regions(op: Op) -> bool:
    return bool(op.regions) and (op.has(Wrapper) or op.has(ControlFlow) or isinstance(op, Replicate | ParallelExecute))


def _handles(values: Iterable[Value]) -> list[Value]:
    return [value for value in values if is_resource(value.type)]
