from collections import Counter
from dataclasses import dataclass

from workbench.analysis.devices import DeviceName, parse_device
from workbench.dialects.tf import are_cast_compatible, cast_like
from workbench.dialects.tf.facts import traits_of
from workbench.dialects.tf.placement import inherit_placement, placement
from workbench.ir import Function, Module, Op, WorkbenchError, erase_all
from workbench.ir.inlining import body_for, splice
from workbench.ir.symbols import references_in
from workbench.ops.control_flow import Call
from workbench.ops.xla_sampling import MUST_COMPILE, decide_sampling
from workbench.passes import FunctionPass, ModulePass, expand, register_pass
from workbench.passes.simplification.call_graph import CallGraph
from workbench.passes.simplification.symbol_dce import dead_symbols

_MAX_COPIED_OPS = 1_000_000
"""A few functions that each call the next twice would otherwise fill the memory."""

_MOST_LEVELS_FROM_BELOW = 16
"""From below, each op moves and gains a location once for each call above it. Deeper nests are inlined from above."""


@register_pass("inline")
@dataclass(frozen=True)
class Inline(ModulePass):
    """Replace calls by the bodies of their functions, running `default-pipeline` on each function before and after.

    A call stays if its function is recursive, is marked `tf._noinline`, holds an executor graph, or has
    other users and an op that must not be duplicated. Private functions that are left unused are erased.
    Callees come before their callers. Simplifying may turn a branch into a call, so a function takes up to
    `max-iterations` rounds. A function with one caller and over 16 levels of calls below it is instead simplified
    as part of that caller, so that time and locations are linear in the depth.

    Before:
        func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
          %0 = "tf.PartitionedCall"(%x) {f = @root} : (tensor<2xf32>) -> tensor<2xf32>
          return %0 : tensor<2xf32>
        }
        func.func private @root(%x: tensor<2xf32>) -> tensor<2xf32> {
          %0 = "tf.Sqrt"(%x) : (tensor<2xf32>) -> tensor<2xf32>
          return %0 : tensor<2xf32>
        }

    After:
        func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
          %0 = "tf.Sqrt"(%x) : (tensor<2xf32>) -> tensor<2xf32>
          return %0 : tensor<2xf32>
        }
    """

    default_pipeline: str = "canonicalize"
    max_iterations: int = 4

    def run(self, module: Module) -> None:
        passes = [step.pass_ for step in expand(self.default_pipeline)]
        simplifications = [pass_ for pass_ in passes if isinstance(pass_, FunctionPass)]
        if wrong := [pass_.name for pass_ in passes if pass_ not in simplifications]:
            raise WorkbenchError(f"the default-pipeline of inline runs on single functions, which {wrong[0]} cannot")
        _erase_dead_functions(module)
        _Inliner(module, simplifications).run(max(self.max_iterations, 1))
        _erase_dead_functions(module)


def _erase_dead_functions(module: Module) -> None:
    dead = [op for op in dead_symbols(module) if isinstance(op, Function) and not op.is_declaration]
    erase_all(dead, "it is private, and no call to it is left")


class _Inliner:
    def __init__(self, module: Module, simplifications: list[FunctionPass]) -> None:
        self.simplifications = simplifications
        self.graph = CallGraph(module)
        self.copied_ops = 0
        self.use_counts = Counter({function.symbol: len(users) for function, users in self.graph.users.items()})
        self.refused: set[Op] = set()
        self.postponed: set[Function] = set()
        """Functions that move into their only caller as they are, with their own calls still to be inlined."""

    def run(self, rounds: int) -> None:
        levels: dict[Function, int] = {}
        for function in self.graph.callees_first:
            levels[function] = 1 + max((levels.get(called, 0) for called in self.graph.callees[function]), default=0)
            if levels[function] > _MOST_LEVELS_FROM_BELOW and self.will_move(function):
                self.postponed.add(function)
                continue
            for _ in range(rounds):
                self.simplify(function)
                if not self.inline_calls(function):
                    break
            else:
                self.simplify(function)

    def will_move(self, function: Function) -> bool:
        """Return whether the body of `function` is going to move into its only caller."""
        users = self.graph.users[function]
        if not (len(users) == 1 and users[0].has(Call) and self.is_last_use(function)):
            return False
        return Call.cast(users[0]).callee is function and not self.why_not_inlinable(users[0], function, True)

    def is_last_use(self, function: Function) -> bool:
        is_hidden = not function.is_public and "tf.entry_function" not in function
        return is_hidden and self.use_counts[function.symbol] == 1

    def simplify(self, function: Function) -> None:
        before = references_in(function)
        for pass_ in self.simplifications:
            pass_.run(function)
        self.use_counts.update(references_in(function) if before else ())
        self.use_counts.subtract(before)

    def inline_calls(self, function: Function) -> bool:
        """Inline the calls in `function` that can be, and return whether there were any."""
        has_inlined, calls = False, list(function.walk(*Call.names()))
        for call in calls:
            called = Call.cast(call).callee
            is_last_use = self.is_last_use(called)
            if reason := self.why_not_inlinable(call, called, is_last_use):
                if call not in self.refused:
                    call.explain(f"it is not inlined: @{called.symbol} {reason}")
                self.refused.add(call)
            else:
                calls += called.walk(*Call.names()) if is_last_use and called in self.postponed else ()
                self.inline(call, called, is_last_use)
                has_inlined = True
        return has_inlined

    def why_not_inlinable(self, call: Op, function: Function, is_last_use: bool) -> str | None:
        if len(function.blocks) != 1:
            return "has no body" if function.is_declaration else "has several blocks"
        if function in self.graph.recursive:
            return "is recursive"
        if function.get("tf._noinline") and "tf._XlaMustCompile" not in function:
            return "is marked tf._noinline"
        if "no_inline" in call or "no_inline" in function:
            return "is marked no_inline"
        ours, theirs = call.operand_types + call.result_types, function.signature.inputs + function.signature.results
        if len(ours) != len(theirs) or not all(map(are_cast_compatible, ours, theirs)):
            return f"has the type {function.signature}, which does not fit the call"
        if not is_last_use and self.copied_ops > _MAX_COPIED_OPS:
            return f"has other users, and inlining has copied {self.copied_ops} ops already"
        for op in function.walk():
            if op.dialect == "tf_executor":
                return "holds an executor graph"
            if not is_last_use and not _can_duplicate(op):
                return f"has other users, and its {op.name} must not be duplicated"
        return None

    def inline(self, call: Op, function: Function, can_move: bool) -> None:
        body = body_for(call, function, copy=not can_move)
        for op in () if can_move else body.walk():
            self.copied_ops += 1
            self.use_counts.update(op.attributes.symbols)
        ops = body.ops_without_terminator
        # A `func.call` has no placement of its own, but holds one for the ops that are about to replace it.
        later = [op for op in body.walk(*Call.names()) if op.dialect != "tf" and self.is_next(op, function)]
        _hand_down_device([*(op for op in body.walk() if op.dialect == "tf"), *later], call)
        inherit_placement(ops, call)
        for op in later:
            op.update(placement(call).updated(placement(op)) if op.block is body else {})
        splice(call, body, f"the body of @{function.symbol} takes its place", cast_like)
        if call.get(MUST_COMPILE):
            decide_sampling(ops, under_xla=True)
        self.use_counts[function.symbol] -= 1
        if can_move:
            function.erase("its body has moved to its only caller")

    def is_next(self, call: Op, caller: Function) -> bool:
        """Return whether `call` is left in `caller` only because that was postponed."""
        if caller not in self.postponed:
            return False
        called = Call.cast(call).callee
        return not self.why_not_inlinable(call, called, self.is_last_use(called))


def _hand_down_device(ops: list[Op], call: Op) -> None:
    """Give `ops` the device of `call`, even an empty one. The parts that they name stay theirs."""
    if not isinstance(device := call.get("device"), str):
        return
    outer = parse_device(device)
    for op in ops:
        if not (own := op.get("device")):
            op["device"] = device
        elif outer and isinstance(own, str) and (inner := parse_device(own)):
            op["device"] = str(DeviceName._make(b if a is None else a for a, b in zip(inner, outer, strict=True)))


def _can_duplicate(op: Op) -> bool:
    if "cannot_duplicate" in (traits := traits_of(op.name)):
        return False
    return op.dialect != "tf" or "pure" in traits or bool(op.get("is_stateless", "registered" in traits))
