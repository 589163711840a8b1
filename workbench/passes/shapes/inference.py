"""Refining the types of a module to what can be proven, in walks that change nothing until they are over."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, reduce

from workbench.dialects.tf import VARIANT, HandleType, most_refined
from workbench.dialects.tf_device import ParallelExecute, Replicate
from workbench.dialects.tf_executor import CONTROL
from workbench.dialects.tf_executor.ops import V1_FORWARDERS
from workbench.ir import Block, Function, Module, Op, TensorType, Type, Value
from workbench.ops.containers import Container
from workbench.ops.control_flow import Caller, ControlFlow, Loop, Wrapper
from workbench.ops.infer import infer
from workbench.ops.interfaces import HostTransfer
from workbench.ops.partial import Partial, as_declared, either, is_worth_evaluating, only_type
from workbench.passes.shapes.containers import Containers, Guesses
from workbench.passes.shapes.functions import Functions
from workbench.passes.shapes.retyping import Agreements, retype
from workbench.passes.shapes.walk import Walk
from workbench.passes.simplification.folding import may_fold

_MAX_GUESSES, _MAX_ITERATIONS = 64, 10
_TERMINATORS = ("func.return", "tf.Yield", "tf_device.return", "tf_executor.yield", "tf_executor.fetch")

Inputs = Mapping[Function, Sequence[Partial]]
Cache = dict[object, list[Partial]]


def infer_shapes(module: Module) -> None:
    """Refine the types in `module`. In each iteration, functions with several callers learn what those agree on."""
    functions = Functions(module)
    inputs: Inputs = {}
    cache: Cache = {}
    for _ in range(_MAX_ITERATIONS):
        walk = _proven_walk(functions, inputs, cache)
        retype(module, {value: item.type for value, item in walk.known.items()}, walk.agreements)
        previous, inputs = inputs, walk.shared_inputs()
        if inputs == previous:
            return


def infer_results(op: Op, operands: Sequence[Partial]) -> list[Partial] | None:
    """As `infer`, with values where they may be folded. A host transfer receives what the host's computation gives."""
    if (transfer := HostTransfer.of(op)) and (function := transfer.host_function()):
        for argument, operand in zip(function.arguments, operands, strict=False):
            argument.type = most_refined(argument.type, operand.type) or argument.type
        infer_shapes(Module.around(function))
        return [only_type(value.type) for value in function.returned]
    return infer(op, operands, folds=may_fold(op))


class _Inference(Walk):
    def __init__(self, functions: Functions, shared_inputs: Inputs, guesses: Guesses, cache: Cache) -> None:
        super().__init__()
        self.functions = functions
        self.cache = cache
        self.containers = Containers(guesses)
        self.agreements = Agreements()
        self.known: dict[Value, Partial] = {}
        self._passed: dict[Function, dict[Op, Sequence[Partial]]] = {}
        """What each user passes to a function that is walked by itself."""
        self._rules: dict[str, Callable[[Op], None]] = {
            **dict.fromkeys(_TERMINATORS, lambda op: None),
            **dict.fromkeys((*ControlFlow.names(), *Caller.names()), self._control_flow),
            **dict.fromkeys(Container.names(), self._container),
            **dict.fromkeys(V1_FORWARDERS, self._forward),
            **dict.fromkeys((*Wrapper.names(), ParallelExecute.NAME), self._wrapper),
            "arith.constant": self._plain,
            Replicate.NAME: self._replicate,
        }
        for function in functions.roots:
            for block in function.blocks:
                self.run(block, shared_inputs.get(function, ()))
                if function in functions.with_fixed_signature:
                    self.agreements.fixed += block.terminator.operands

    def get(self, values: Sequence[Value]) -> list[Partial]:
        known = self.known
        return [known.get(value) or only_type(value.type) for value in values]

    def set(self, values: Sequence[Value], inferred: Sequence[Partial]) -> None:
        self.known.update(zip(values, _fitted(inferred, values), strict=True))

    def visit(self, op: Op) -> None:
        if (rule := self._rules.get(op.name)) is None:
            rule = self._rules[op.name] = self._plain if op.dialect in ("tf", "workbench") else self._foreign
        rule(op)

    def enter(self, op: Op, block: Block, inputs: Sequence[Partial]) -> list[Partial]:
        if isinstance(function := block.parent, Function) and function not in self.functions.specialized:
            self._passed.setdefault(function, {})[op] = inputs
            return self.get(function.returned)
        return self.run(block, inputs)

    def shared_inputs(self) -> Inputs:
        """What all callers agree on, for each function whose signature says less."""
        found = {}
        for function, passed in self._passed.items():
            if function in self.functions.internal:
                common = [reduce(either, choices) for choices in zip(*passed.values(), strict=True)]
                # A container's item type may be a guess that was proven without the writes in this function.
                common = [only_type(TensorType(item.shape, VARIANT)) if item.sources else item for item in common]
                common = list(map(as_declared, common, function.signature.inputs))
                if common != list(map(only_type, function.signature.inputs)):
                    found[function] = common
        return found

    def _plain(self, op: Op) -> None:
        types = op.result_types
        if op.regions:
            self._foreign(op)
        if _is_settled(types):
            return
        operands = self.get(op.operands)
        key = (op.name, op.attributes, types, *operands)
        if (results := self.cache.get(key)) is None:
            results = self.cache[key] = _fitted(infer_results(op, operands) or (), op.results)
        self.known.update(zip(op.results, results, strict=True))

    def _foreign(self, op: Op) -> None:
        """An op of another dialect may insist on the types that it has."""
        self.agreements.fixed += op.operands
        for block in op.blocks:
            self.run(block)

    def _container(self, op: Op) -> None:
        self.set(op.results, self.containers.infer(Container.cast(op), self.get(op.operands)))

    def _control_flow(self, op: Op) -> None:
        if op.has(Caller) and not self.functions.can_enter(op):
            self._foreign(op)
            return
        self.follow(op)
        flow = ControlFlow.of(op) or Caller.cast(op)
        pairs = self.agreements.equal if op.name == "func.call" else self.agreements.compatible
        for block in () if op.has(Loop) else flow.blocks:
            pairs += zip((*flow.inputs, *block.terminator.operands), (*block.arguments, *op.results), strict=True)

    def _forward(self, op: Op) -> None:
        data = [operand for operand in op.operands if operand.type is not CONTROL]
        is_merge = op.name.endswith("Merge")
        sources, targets = (data, op.results[:1]) if is_merge else (data[:1], op.results[:-1])
        self.set(targets, [reduce(either, self.get(sources))] * len(targets))
        self.agreements.compatible += [(source, target) for source in sources for target in targets]

    def _wrapper(self, op: Op) -> None:
        yielded: list[Value] = []
        for region in op.regions:
            self.run(region.block)
            yielded += region.block.terminator.operands
        # A graph fetches control values that it does not return, and an island returns one that it does not yield.
        count = min(len(yielded), len(op.results))
        self.set(op.results[:count], self.get(yielded[:count]))
        self.agreements.equal += zip(yielded, op.results, strict=False)

    def _replicate(self, op: Op) -> None:
        assert isinstance(op, Replicate)
        copies = [op.operands_of(argument) for argument in op.body.arguments]
        outputs = self.run(op.body, [reduce(either, self.get(values)) for values in copies])
        self.set(op.results, [output for output in outputs for _ in range(op.n)])
        for argument, values in zip(op.body.arguments, copies, strict=True):
            self.agreements.compatible += [(value, argument) for value in values]
        returned = [value for value in op.body.terminator.operands for _ in range(op.n)]
        self.agreements.compatible += zip(returned, op.results, strict=True)


def _proven_walk(functions: Functions, inputs: Inputs, cache: Cache) -> _Inference:
    """A walk whose guesses about containers all hold; failing that, one without guesses."""
    guesses = Guesses()
    for _ in range(_MAX_GUESSES):
        walk = _Inference(functions, inputs, guesses, cache)
        if not walk.containers.made or not guesses.revise(walk.containers, walk.known.values()):
            return walk
    return _Inference(functions, inputs, Guesses(), cache)


def _fitted(inferred: Sequence[Partial], values: Sequence[Value]) -> list[Partial]:
    if len(inferred) != len(values):
        return [only_type(value.type) for value in values]
    return [as_declared(item, value.type) for item, value in zip(inferred, values, strict=True)]


@lru_cache(maxsize=4096)
def _is_settled(types: tuple[Type, ...]) -> bool:
    """Whether results of these types leave nothing to find out."""
    return all(t.is_static and not isinstance(t.element, HandleType) and not is_worth_evaluating(t) for t in types)
