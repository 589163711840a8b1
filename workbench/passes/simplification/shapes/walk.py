"""One walk through a module that works out what is known of each value. It changes nothing."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, reduce

from workbench.dialects.tf import HandleType
from workbench.dialects.tf_device import ParallelExecute, Replicate
from workbench.dialects.tf_executor import CONTROL
from workbench.ir import Block, Function, Op, Type, Value
from workbench.ops.control_flow import Branch, Caller, Loop, Wrapper
from workbench.passes.simplification.shapes.containers import CONTAINER_OPS, Containers, Guesses
from workbench.passes.simplification.shapes.functions import Functions
from workbench.passes.simplification.shapes.knowledge import Known, as_declared, either, is_worth_evaluating, only_type
from workbench.passes.simplification.shapes.op_rules import infer_results
from workbench.passes.simplification.shapes.retyping import Agreements

_V1_FORWARDERS = tuple(f"tf_executor.{name}" for name in ("Switch", "_SwitchN", "Merge", "Enter", "Exit", "LoopCond"))
_TERMINATORS = ("func.return", "tf.Yield", "tf_device.return", "tf_executor.yield", "tf_executor.fetch")

Run = Callable[[Sequence[Known]], list[Known]]


class Walk:
    def __init__(
        self,
        functions: Functions,
        shared_inputs: Mapping[Function, Sequence[Known]],
        guesses: Guesses,
        cache: dict[object, list[Known]],
    ) -> None:
        self.functions = functions
        self.cache = cache
        self.containers = Containers(guesses)
        self.agreements = Agreements()
        self.known: dict[Value, Known] = {}
        self.inputs: dict[Function, dict[Op, Sequence[Known]]] = {}
        """What each user passes to a function that is walked by itself."""
        self.has_postponed = False
        """Whether some op can only be asked once its operands have their new types."""
        self._loop_states: dict[Op, list[Known]] = {}
        self._rules: dict[str, Callable[[Op], None]] = {
            **dict.fromkeys(_TERMINATORS, lambda op: None),
            **dict.fromkeys(Branch.names(), self._branch_regions),
            **dict.fromkeys(Loop.names(), self._loop_regions),
            **dict.fromkeys(Caller.names(), self._call),
            **dict.fromkeys(CONTAINER_OPS, self._container),
            **dict.fromkeys(_V1_FORWARDERS, self._forward),
            **dict.fromkeys((*Wrapper.names(), ParallelExecute.NAME), self._wrapper),
            "arith.constant": self._plain,
            Replicate.NAME: self._replicate,
        }
        for function in functions.roots:
            for block in function.regions[0].blocks:
                self._run(block, shared_inputs.get(function, ()))
                if function in functions.with_fixed_signature:
                    self.agreements.fixed += block.terminator.operands

    def _get(self, values: Sequence[Value]) -> list[Known]:
        known = self.known
        return [known.get(value) or only_type(value.type) for value in values]

    def _set(self, values: Sequence[Value], inferred: Sequence[Known] | None) -> None:
        for value, item in zip(values, _fitted(inferred, values), strict=True):
            self.known[value] = item

    def _run(self, block: Block, inputs: Sequence[Known] = ()) -> list[Known]:
        """Walk `block` with these arguments, and return what it yields."""
        if block.arguments:
            self._set(block.arguments, inputs)
        rules = self._rules
        for op in block.ops:
            if (rule := rules.get(op.name)) is None:
                rule = rules[op.name] = self._plain if op.dialect in ("tf", "workbench") else self._foreign
            rule(op)
        return self._get(block.last.operands) if block.last else []

    def _plain(self, op: Op) -> None:
        types = op.result_types
        if op.regions:
            self._foreign(op)
        if _is_settled(types):
            return
        operands = self._get(op.operands)
        if op.attributes.symbols:
            self.has_postponed |= tuple([operand.type for operand in operands]) != op.operand_types
            self._set(op.results, infer_results(op, operands))
            return
        key = (op.name, op.attributes, types, *operands)
        if (results := self.cache.get(key)) is None:
            results = self.cache[key] = _fitted(infer_results(op, operands), op.results)
        self.known.update(zip(op.results, results, strict=True))

    def _foreign(self, op: Op) -> None:
        """An op of another dialect may insist on the types that it has."""
        self.agreements.fixed += op.operands
        for region in op.regions:
            for block in region.blocks:
                self._run(block)

    def _container(self, op: Op) -> None:
        self._set(op.results, self.containers.infer_results(op, self._get(op.operands)))

    def _forward(self, op: Op) -> None:
        data = [operand for operand in op.operands if operand.type is not CONTROL]
        is_merge = op.name.endswith("Merge")
        sources, targets = (data, op.results[:1]) if is_merge else (data[:1], op.results[:-1])
        self._set(targets, [reduce(either, self._get(sources))] * len(targets))
        self.agreements.compatible += [(source, target) for source in sources for target in targets]

    def _wrapper(self, op: Op) -> None:
        yielded: list[Value] = []
        for region in op.regions:
            self._run(region.block)
            yielded += region.block.terminator.operands
        # A graph fetches control values that it does not return, and an island returns one that it does not yield.
        count = min(len(yielded), len(op.results))
        self._set(op.results[:count], self._get(yielded[:count]))
        self.agreements.equal += zip(yielded, op.results, strict=False)

    def _replicate(self, op: Op) -> None:
        assert isinstance(op, Replicate)
        copies = [op.operands_of(argument) for argument in op.body.arguments]
        outputs = self._run(op.body, [reduce(either, self._get(values)) for values in copies])
        self._set(op.results, [output for output in outputs for _ in range(op.n)])
        for argument, values in zip(op.body.arguments, copies, strict=True):
            self.agreements.compatible += [(value, argument) for value in values]
        returned = [value for value in op.body.terminator.operands for _ in range(op.n)]
        self.agreements.compatible += zip(returned, op.results, strict=True)

    def _branch_regions(self, op: Op) -> None:
        self._merge(op, [self._run(region.block) for region in op.regions])
        for region in op.regions:
            self.agreements.compatible += zip(region.block.terminator.operands, op.results, strict=True)

    def _merge(self, op: Op, outputs: Sequence[Sequence[Known]]) -> None:
        self._set(op.results, [reduce(either, choices) for choices in zip(*outputs, strict=True)])

    def _loop_regions(self, op: Op) -> None:
        condition, body = (region.block for region in op.regions)
        self._loop(op, lambda state: self._run(condition, state), lambda state: self._run(body, state))

    def _loop(self, op: Op, condition: Run, body: Run) -> None:
        """Start from the operands, and forget whatever an iteration changes, until one changes nothing."""
        state = self._get(op.operands)
        # Going on from an earlier visit keeps nested loops from multiplying their iterations.
        following = self._loop_states.get(op, state)
        state = list(map(either, state, following))
        while True:
            carried = condition(state)[1:] or state
            following = list(map(either, state, body(carried)))
            if following == state:
                break
            state = following
        self._loop_states[op] = state
        self._set(op.results, carried)

    def _call(self, op: Op) -> None:
        if not self.functions.can_enter(op):
            self._foreign(op)
            return
        functions, operands = Caller.cast(op).functions, Caller.cast(op).inputs
        if op.has(Loop):
            condition, body = functions
            self._loop(op, lambda state: self._enter(op, condition, state), lambda state: self._enter(op, body, state))
            return
        self._merge(op, [self._enter(op, function, self._get(operands)) for function in functions])
        pairs = self.agreements.equal if op.name == "func.call" else self.agreements.compatible
        for function in functions:
            pairs += zip((*operands, *function.returned), (*function.arguments, *op.results), strict=True)

    def _enter(self, op: Op, function: Function, inputs: Sequence[Known]) -> list[Known]:
        if function in self.functions.specialized:
            return self._run(function.body, inputs)
        self.inputs.setdefault(function, {})[op] = inputs
        return self._get(function.returned)


def _fitted(inferred: Sequence[Known] | None, values: Sequence[Value]) -> list[Known]:
    if inferred is None or len(inferred) != len(values):
        return [only_type(value.type) for value in values]
    return [as_declared(item, value.type) for item, value in zip(inferred, values, strict=True)]


@lru_cache(maxsize=4096)
def _is_settled(types: tuple[Type, ...]) -> bool:
    """Whether results of these types leave nothing to find out."""
    return all(t.is_static and not isinstance(t.element, HandleType) and not is_worth_evaluating(t) for t in types)
