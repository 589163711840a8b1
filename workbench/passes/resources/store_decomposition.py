"""Turns the stacks or the TensorArrays of a program into local variables, through its calls and control flow."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from workbench.ir import Block, Builder, Function, Module, Op, TensorType, Type, Value
from workbench.ir.symbols import add_private_copy
from workbench.ir.types import is_element
from workbench.ops.control_flow import Call, Caller, Loop, forwarded_from
from workbench.ops.interfaces import Forwards, Reads
from workbench.ops.list_buffers import static_shape
from workbench.ops.stores import Store, StoreOp

Path = tuple[str, ...]
"""Leads from a store to a companion, or to a companion's companion. The empty one is the store itself."""

Passed = Mapping[tuple[int, Path], Store]
"""What a function is given, by the index of the argument that each belongs to. Companions follow all arguments."""


class _Usage(NamedTuple):
    """What is done with a handle, here and in the functions that it is passed to."""

    items: list[Type]
    companions: list[Path]


class StoreDecomposer:
    """With `defers`, a store whose size or item shape is not known yet is left as it is, and is no error."""

    def __init__(self, module: Module, kind: type[StoreOp], *, defers: bool = False) -> None:
        self.module, self.kind, self.defers = module, kind, defers
        self.stores: dict[Value, Store] = {}
        self.usages: dict[Value, _Usage] = {}
        """Of arguments. They outlast the ops that they were found from."""
        self.originals: dict[Function, Function] = {}
        """What functions were before they were changed, for a user with other stores."""
        self.variants: dict[object, Function | None] = {}

    def run(self) -> None:
        if any(self.kind.within(self.module)):
            self.body(self.module.entry())

    def body(self, function: Function) -> None:
        for block in function.blocks:
            self.block(block)

    def block(self, block: Block) -> None:
        for op in block.ops_without_terminator:
            if access := self.kind.of(op):
                (self.make if access.makes else self.use)(access)
            elif op.has(Forwards) and any(operand in self.stores for operand in op.operands):
                op.replace_with(op.operands, "it only hands on a handle")
            elif (caller := Caller.of(op)) and caller.functions:
                self.call(caller)
            elif op.regions:
                self.regions(op)

    def make(self, access: StoreOp) -> None:
        op, capacity = access.op, access.capacity
        items = (access.item(op), *self.usage(op.results[0]).items)
        shape = next((item.shape for item in items if item and item.is_static), None)
        if self.defers and (capacity is None or shape is None):
            return
        if capacity is None:
            raise op.error(f"needs a constant size that is not negative: XLA allocates a {access.NOUN} in advance")
        if shape is None:
            raise op.error(f"makes a {access.NOUN} whose items have no static shape, which XLA needs to allocate it")
        if not is_element(element := op.require(access.element_attribute, Type)):
            raise op.error(f"makes a {access.NOUN} of {element}, which XLA cannot hold in a buffer")
        rows = TensorType([capacity, *static_shape(op, TensorType(shape, element))], element)
        self.replace(op, access.decompose(Builder.before(op), op, rows))

    def use(self, access: StoreOp) -> None:
        op = access.op
        if store := self.stores.get(op.operands[0]):
            is_shared = access.companion_attribute and self.outlives_block(access)
            place = store.handle.block.ancestor_of(op) if is_shared else op
            self.replace(op, access.decompose(Builder.before(place or op, op), op, store))
        elif not self.defers:
            raise op.error(f"uses a {access.NOUN} that cannot be traced to one op of the compiled program")

    def outlives_block(self, access: StoreOp) -> bool:
        """Whether anything may see what is written to the companion that an op names, so that it must be made once."""
        op, name = access.op, access.companion_attribute
        is_only_written = all(
            (use := self.kind.of(user)) and not use.companion_attribute and not user.has(Reads)
            for user in op.results[0].users
        )
        others = (other.op for other in self.kind.within(self.module) if other.op is not op)
        return not is_only_written or any(other.get(name) == op.get(name) for other in others)

    def replace(self, op: Op, results: Sequence[Store | Value]) -> None:
        values = []
        for old, new in zip(op.results, results, strict=True):
            if isinstance(new, Store):
                self.stores[new.handle] = new
            elif new.type is not old.type and any(map(_needs_declared_type, old.users)):
                old.replace_uses(Builder.before(op).value("tensor.cast", [new], old.type), where=_needs_declared_type)
            values.append(new.handle if isinstance(new, Store) else new)
        op.replace_with(values, f"the {self.kind.NOUN} is a local variable now")

    def regions(self, op: Op) -> None:
        self.require_captured(op, op.operands)
        for block in op.blocks:
            self.block(block)
            self.require_captured(op, block.terminator.operands)

    def require_captured(self, op: Op, values: Sequence[Value]) -> None:
        if any(value in self.stores for value in values):
            raise op.error(
                f"hands on the handle of a {self.kind.NOUN}; its regions must use it from outside, "
                "as they do after canonicalize"
            )

    def call(self, caller: Caller) -> None:
        op, passed = caller.op, self.passed(caller)
        functions = caller.functions
        loop_body = 1 if passed and op.has(Loop) else None
        variants = [self.variant(own, passed, op, index == loop_body) for index, own in enumerate(functions)]
        if variants != functions:
            caller.callees = variants
        companions = [store.handle for (_, path), store in passed.items() if path]
        caller.inputs = [*caller.inputs, *companions]
        if companions and op.has(Loop):
            op.add_results(handle.type for handle in companions)
            op.discard("output_shapes")
        for result in op.results if passed else ():
            if (source := _handed_back(caller, result)) and source in self.stores:
                result.type = source.type
                result.replace_uses(source)

    def passed(self, caller: Caller) -> Passed:
        """The stores among the inputs, and those of their companions that the functions need."""
        found: dict[tuple[int, Path], Store] = {}
        for index, operand in enumerate(caller.inputs):
            if store := self.stores.get(operand):
                builder = Builder.before(store.handle.block.ancestor_of(caller.op) or caller.op, caller.op)
                paths: list[Path] = [(), *((name,) for name in self.kind.ALWAYS_WITH)]
                paths += [path for block in caller.blocks for path in self.usage(block.arguments[index]).companions]
                for path in paths:
                    found[index, path] = found[index, path[:-1]].companion(builder, path[-1]) if path else store
        return found

    def variant(self, function: Function, passed: Passed, user: Op, is_loop_body: bool) -> Function:
        """Return a form of `function` that takes these stores. A loop's body also returns the companions."""
        layout = tuple((place, store.type, store.accumulates) for place, store in passed.items())
        key = (function, layout, is_loop_body)
        if key not in self.variants:
            self.variants[key] = None
            self.variants[key] = self.decompose(function, passed, user, is_loop_body)
        if (found := self.variants[key]) is None and passed:
            raise function.error(f"is recursive, so it cannot be given a {self.kind.NOUN} under XLA")
        return found or function

    def decompose(self, function: Function, passed: Passed, user: Op, is_loop_body: bool) -> Function:
        is_shared = user.has(Call) and function.is_public
        if function in self.originals or (passed and is_shared):
            symbol = f"{function.symbol}_{self.kind.NOUN.lower()}_decomposed"
            function = add_private_copy(self.module, self.originals.get(function, function), symbol)
        elif passed:
            self.originals[function] = function.clone()
        elif is_shared and any(self.kind.within(function)):  # As in TensorFlow, it now belongs to its caller.
            function["sym_visibility"] = "private"
        own: dict[tuple[int, Path], Store] = {}
        for (index, path), store in passed.items():
            handle = function.add_argument(store.handle.type) if path else function.arguments[index]
            handle.type = store.handle.type
            own[index, path] = self.stores[handle] = Store(handle, store.accumulates)
            if path:
                own[index, path[:-1]].companions[path[-1]] = own[index, path]
        self.body(function)
        if passed:
            if is_loop_body:
                function.body.terminator.operands += tuple(store.handle for (_, path), store in own.items() if path)
            function.update_signature()
        return function

    def usage(self, handle: Value) -> _Usage:
        if handle in self.usages:
            return self.usages[handle]
        usage = _Usage([], [])
        if handle.op is None:
            self.usages[handle] = usage
        for user, index in _uses_in_order(handle):
            if access := self.kind.of(user):
                usage.items.extend(filter(None, [access.item(user)]))
                if access.companion_attribute:
                    name = user.require(access.companion_attribute, str)
                    usage.companions.extend((name, *path) for path in [(), *self.usage(user.results[0]).companions])
            for alias in _aliases(user, index):
                found = self.usage(alias)
                usage.items.extend(list(found.items))
                usage.companions.extend(list(found.companions))
        return usage


def _uses_in_order(handle: Value) -> list[tuple[Op, int]]:
    users = set(handle.users)
    in_order = (op for op in handle.block.walk() if op in users)
    return [(op, index) for op in in_order for index, operand in enumerate(op.operands) if operand is handle]


def _aliases(user: Op, index: int) -> Iterator[Value]:
    """The values as which `user` hands on its operand at `index`."""
    handle = user.operands[index]
    if user.has(Forwards):
        yield user.results[index]
    elif (caller := Caller.of(user)) and caller.functions:
        for block in caller.blocks:
            yield from (own for own, given in zip(block.arguments, caller.inputs, strict=False) if given is handle)
        yield from (result for result in user.results if _handed_back(caller, result) is handle)


def _handed_back(caller: Caller, result: Value) -> Value | None:
    """The input that `result` is, whichever function runs and however often."""
    if loop := Loop.of(caller.op):
        return caller.inputs[result.index] if loop.is_invariant(result.index) else None
    returned = [forwarded_from(block.terminator.operands[result.index]) for block in caller.blocks]
    sources = {None if value.op else caller.inputs[value.index] for value in returned}
    return sources.pop() if len(sources) == 1 else None


def _needs_declared_type(user: Op) -> bool:
    return user.dialect != "tf"
