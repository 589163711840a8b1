"""Which resource handles may refer to the same variable.

As in TensorFlow, each function is analysed by itself, and its resource arguments are taken to be
distinct unless `tf._resource_arg_unique_id` says that they are the same.
"""

from collections.abc import Sequence

from workbench.dialects.tf import is_resource
from workbench.dialects.tf.facts import traits_of
from workbench.dialects.tf.variables import ANONYMOUS_NAME, is_local_variable
from workbench.dialects.tf_device import ParallelExecute, Replicate
from workbench.ir import Function, Op, Value
from workbench.ops.control_flow import Branch, Caller, Loop, Wrapper
from workbench.ops.effects import UNKNOWN_STATE, State, declares_effects, is_effect_free
from workbench.ops.interfaces import Forwards

Resource = Value | State
"""The argument or result that first holds a handle, or the name of a shared resource, or `UNKNOWN_STATE`."""

_DEEPEST_CALL = 50


class ResourceAliases:
    """Answers are worked out when first asked for, and then kept: make a new one after rewiring handles."""

    def __init__(self, scope: Op) -> None:
        self._scope = scope
        self._resources: dict[Value, tuple[Resource, ...]] = {}
        self._same_arguments: dict[Function, list[Value]] = {}
        self._handles: dict[Op, dict[Resource, list[Value]]] = {}
        self._open_calls: list[Function] = []

    def resources(self, handle: Value) -> tuple[Resource, ...]:
        """Everything that `handle` may refer to."""
        if handle not in self._resources:
            found: dict[Resource, None] = {}
            reached, seen = [handle], {handle}
            for value in reached:
                if value in self._resources:
                    found.update(dict.fromkeys(self._resources[value]))
                    continue
                for source in self._sources(value):
                    if isinstance(source, State) or source is value:
                        found[source] = None
                    elif source not in seen:
                        seen.add(source)
                        reached.append(source)
            self._resources[handle] = tuple(found) or (UNKNOWN_STATE,)
        return self._resources[handle]

    def is_unknown(self, handle: Value) -> bool:
        return UNKNOWN_STATE in self.resources(handle)

    def may_alias(self, first: Value, second: Value) -> bool:
        if self.is_unknown(first) or self.is_unknown(second):
            return True
        return not set(self.resources(first)).isdisjoint(self.resources(second))

    def aliases(self, handle: Value) -> list[Value]:
        """The handles in the same function that may refer to what `handle` does, itself included."""
        holder = handle.block.parent or self._scope
        function = holder if isinstance(holder, Function) else holder.enclosing(Function) or self._scope
        if function not in self._handles:
            self._handles[function] = {}
            for value in _handles_in(function):
                for resource in self.resources(value):
                    self._handles[function].setdefault(resource, []).append(value)
        by_resource = self._handles[function]
        resources = by_resource if self.is_unknown(handle) else (*self.resources(handle), UNKNOWN_STATE)
        return list(dict.fromkeys(value for resource in resources for value in by_resource.get(resource, ())))

    def _sources(self, value: Value) -> Sequence[Resource]:
        """The values that `value` may be a copy of; or itself, or a name, if a resource starts here."""
        op, index = value.op, value.index
        if op is None:
            return self._argument_sources(value)
        if op.has(Forwards):
            return op.operands[index : index + 1]
        if op.name == "tf.TPUReplicatedInput":
            return op.operands
        if op.has(Wrapper) or (op.regions and op.has(Branch)):
            return [source for region in op.regions for source in region.block.terminator.operands[index : index + 1]]
        if isinstance(op, Replicate):
            return [op.body.terminator.operands[index // op.n]]
        if isinstance(op, ParallelExecute):
            return [[returned for block in op.blocks for returned in block.terminator.operands][index]]
        if caller := Caller.of(op):
            return self._call_sources(caller, index)
        if loop := Loop.of(op):
            return _loop_sources(loop, value)
        return [_allocated(op, value)]

    def _argument_sources(self, argument: Value) -> Sequence[Resource]:
        holder = argument.block.parent
        if isinstance(holder, Function) and argument.block is holder.body:
            if holder not in self._same_arguments:
                first: dict[object, Value] = {}
                self._same_arguments[holder] = [
                    first.setdefault(attributes.get("tf._resource_arg_unique_id", value), value)
                    for value, attributes in zip(holder.arguments, holder.argument_attributes, strict=True)
                ]
            return [self._same_arguments[holder][argument.index]]
        if isinstance(holder, Replicate):
            return holder.operands_of(argument)
        if holder is not None and (loop := Loop.of(holder)):
            return _loop_sources(loop, argument)
        return [UNKNOWN_STATE]

    def _call_sources(self, caller: Caller, index: int) -> Sequence[Resource]:
        op, functions, operands = caller.op, caller.functions, caller.inputs
        if not functions:
            return [UNKNOWN_STATE]
        is_loop = op.has(Loop)
        sources: list[Resource] = list(operands[index : index + 1]) if is_loop else []
        for function in functions[1:] if is_loop else functions:
            for position in self._passed_through(function, index):
                if position is None or position >= len(operands):
                    sources.append(UNKNOWN_STATE)
                elif not is_loop:
                    sources.append(operands[position])
                elif position != index:  # Whatever that position holds in any iteration.
                    sources.append(op.results[position])
        return sources

    def _passed_through(self, function: Function, index: int) -> list[int | None]:
        """The arguments that `function` may return at `index`, with None for any other handle."""
        if function in self._open_calls or len(self._open_calls) > _DEEPEST_CALL or index >= len(function.returned):
            return [None]
        self._open_calls.append(function)
        resources = self.resources(function.returned[index])
        self._open_calls.pop()
        return [item.index if isinstance(item, Value) and item.owner is function.body else None for item in resources]


def _loop_sources(loop: Loop, value: Value) -> list[Value]:
    """What a result of `loop`, or an argument of one of its regions, is a copy of."""
    if value.block is loop.condition:
        return [loop.inputs[value.index], loop.body.terminator.operands[value.index]]
    return [loop.forwarded[value.index]]


def _allocated(op: Op, handle: Value) -> Resource:
    if is_effect_free(op.name) or not declares_effects(op.name):
        return UNKNOWN_STATE
    traits = traits_of(op.name)
    if "allocates_unique_resource" in traits or op.get("shared_name") == ANONYMOUS_NAME or is_local_variable(op):
        return handle
    if "allocates_resource" in traits:
        return State("named", repr([op.get(name, "") for name in ("container", "shared_name", "device")]))
    # Such handles can also be looked up from strings, so all of one family may be the same.
    families = ("Iterator", "Table", "TensorArray", "MemoryCache", "SeedGenerator")
    return next((State(family) for family in families if family in op.name), UNKNOWN_STATE)


def _handles_in(scope: Op) -> list[Value]:
    values: list[Value] = []
    for op in (scope, *scope.walk()):
        values += op.results
        values += [argument for block in op.blocks for argument in block.arguments]
    return [value for value in values if is_resource(value.type)]
