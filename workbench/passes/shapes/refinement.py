"""Refining types in place as TensorFlow does: each function is swept until nothing changes, and then its callers."""

from collections.abc import Callable, Sequence

from workbench.dialects.tf import HandleType, are_cast_compatible, most_general, without_ref
from workbench.dialects.tf_device import ParallelExecute
from workbench.ir import Block, Function, Module, Op, TensorType, Type, Value, types_of
from workbench.ops import inference_limits as limits
from workbench.ops.control_flow import Branch, Call, Caller, DeviceCall, Loop, Wrapper
from workbench.passes.shapes.attached import attached_functions, share_constants_with_host
from workbench.passes.shapes.editing import Editor, accepts_any_shape, can_be_refined, meet, only_return
from workbench.passes.shapes.evaluation import Evaluator
from workbench.passes.shapes.from_uses import refine_list, refine_restored, refine_variable
from workbench.passes.shapes.functions import DEEPEST_CALL
from workbench.passes.simplification.call_graph import CallGraph


class Refinement:
    """Refines the types in `module` when it is `run`, with at most `max_iterations` sweeps over a function at a time."""

    def __init__(self, module: Module, max_iterations: int) -> None:
        self._max_iterations = max_iterations
        self._editor = Editor()
        self._evaluator = Evaluator(self._editor)
        functions = sorted(module.functions, key=lambda function: function.symbol != "main")
        graph = CallGraph(module) if len(functions) > 1 else None
        self._users = graph.users if graph else {function: [] for function in functions}
        self._recursive = set(graph.recursive if graph else functions)
        self._queue = dict.fromkeys(functions)
        self._active: list[Function] = []
        self._looks_ahead = 0
        """Counts the visits to ops whose types depend on later ones. Without any, one sweep finds all."""
        self._loop_states: dict[Op, Sequence[Type]] = {}
        """What is left of a loop's types after an assumption failed. It keeps nested loops from multiplying."""
        self._rules: dict[str, Callable[[Op], None]] = {
            **dict.fromkeys((*Call.names(), *DeviceCall.names()), self._call),
            **dict.fromkeys(Branch.names(), self._branch),
            **dict.fromkeys(Loop.names(), self._loop),
            **dict.fromkeys((*Wrapper.names(), ParallelExecute.NAME), self._wrapper),
            **dict.fromkeys(limits.CASTS, self._cast),
            **dict.fromkeys(limits.LIST_CONSTRUCTORS, self._after(refine_list)),
            **dict.fromkeys(limits.RESTORES, self._after(refine_restored)),
            **dict.fromkeys((*limits.SCALAR_FUNCTIONS, *limits.DATASET_FUNCTIONS), self._with_functions),
            "tf.VarHandleOp": self._after(refine_variable),
            "tf.XlaHostCompute": self._host_compute,
            "tf_executor.NextIteration.Sink": self._next_iteration,
            "arith.constant": self._evaluator.visit,
        }

    def run(self) -> None:
        while self._queue:
            self._loop_states.clear()
            self._sweep(next(iter(self._queue)))

    # Functions

    def _sweep(self, function: Function) -> None:
        self._queue.pop(function, None)
        self._active.append(function)
        for _ in range(self._max_iterations):
            changes, looks_ahead, blocks = self._editor.changes, self._looks_ahead, function.blocks
            for block in blocks:
                self._run(block)
            if self._editor.changes == changes or (self._looks_ahead == looks_ahead and len(blocks) == 1):
                break
        self._active.pop()
        if end := only_return(function):
            self._editor.refine_returned(end)
            results = function.signature.results
            function.update_signature()
            for user in self._users[function] if function.signature.results != results else ():
                if (caller := user.enclosing(Function)) and caller not in self._active:
                    self._queue[caller] = None

    def _enter(self, block: Block, types: Sequence[Type], *, has_new_values: bool = False) -> None:
        """Give a region or a function arguments of these types, and refine it."""
        function = block.parent if isinstance(block.parent, Function) else None
        changes = self._editor.changes
        self._looks_ahead += function is not None and len(self._users[function]) > 1
        if function is None or self._may_specialize(function):
            for argument, type_ in zip(block.arguments, types, strict=False):
                # What is passed counts even if the argument was declared with more.
                if are_cast_compatible(argument.type, type_) and without_ref(type_) is type_:
                    self._editor.retype(argument, type_)
        if function is None:
            self._run(block)
        elif has_new_values or self._editor.changes != changes or function in self._queue:
            if function in self._active or len(self._active) >= DEEPEST_CALL:
                self._queue[function] = None
            else:
                self._sweep(function)

    def _may_specialize(self, function: Function) -> bool:
        """Whether `function` has one user, or only calls that all pass the same types."""
        users = self._users[function]
        if function in self._recursive or "tf.entry_function" in function or not only_return(function):
            return False
        return len(users) == 1 or all(u.has(Call) and u.operand_types == users[0].operand_types for u in users)

    # Ops

    def _run(self, block: Block) -> None:
        for op in block.ops:
            if (rule := self._rules.get(op.name)) is None:
                rule = self._rules[op.name] = self._plain if op.dialect in ("tf", "workbench") else self._regions
            rule(op)

    def _regions(self, op: Op) -> None:
        for block in op.blocks:
            self._run(block)

    def _plain(self, op: Op) -> None:
        if op.regions:
            self._regions(op)
        self._evaluator.visit(op)

    def _after(self, from_uses: Callable[[Op, Editor], None]) -> Callable[[Op], None]:
        def rule(op: Op) -> None:
            if any(map(can_be_refined, op.result_types)):
                self._looks_ahead += 1
                from_uses(op, self._editor)
            self._evaluator.visit(op)

        return rule

    def _cast(self, op: Op) -> None:
        source, result = op.operands[0], op.result
        # Refining a cast is futile if each of its users would need another to get the old type back.
        if any(map(accepts_any_shape, result.users)):
            self._editor.refine(result, source.type)
        if op.dialect == "tf":
            self._evaluator.visit_cast(op)

    def _wrapper(self, op: Op) -> None:
        self._regions(op)
        yielded = [value for region in op.regions for value in region.block.terminator.operands]
        for source, result in zip(yielded, op.results, strict=False):
            if isinstance(result.type, TensorType):
                is_exact = op.dialect == "tf_executor" or op.name == ParallelExecute.NAME
                (self._editor.retype if is_exact else self._editor.refine)(result, source.type)
                if op.dialect == "tf_executor":
                    self._evaluator.forward(source, result)

    def _next_iteration(self, op: Op) -> None:
        self._looks_ahead += 1
        if source := op.operands[0].op:
            self._editor.retype(source.results[0], op.operands[1].type)

    def _with_functions(self, op: Op) -> None:
        for function, types in attached_functions(op):
            self._enter(function.body, list(map(meet, function.signature.inputs, types)))
        self._evaluator.visit(op)

    def _host_compute(self, op: Op) -> None:
        if function := share_constants_with_host(op):
            self._queue[function] = None
        self._evaluator.visit(op)

    def _call(self, op: Op) -> None:
        caller = Caller.cast(op)
        for function in caller.functions:
            if op.dialect == "tf" and len(caller.inputs) == len(function.arguments):
                is_only_user = len(self._users[function]) == 1 and self._may_specialize(function)
                pairs = zip(caller.inputs, function.arguments, strict=True) if is_only_user else ()
                learned = [self._evaluator.forward(source, target) for source, target in pairs]
                self._enter(function.body, types_of(caller.inputs), has_new_values=any(learned))
                for source, result in zip(function.returned, op.results, strict=False) if only_return(function) else ():
                    self._evaluator.forward(source, result)
            for result, type_ in zip(op.results, function.signature.results, strict=False):
                (self._editor.retype if op.name == "func.call" else self._editor.refine)(result, type_)

    def _branch(self, op: Op) -> None:
        branch = Branch.cast(op)
        blocks = branch.blocks
        for block in blocks:
            self._enter(block, types_of(branch.inputs))
        for result, *choices in zip(op.results, *map(_yielded, blocks), strict=False):
            if len(set(choices)) == 1:
                self._editor.refine(result, choices[0])

    def _loop(self, op: Op) -> None:
        loop = Loop.cast(op)
        if loop.blocks:
            (self._loop_with_stated_types if "shape_invariant" in op else self._loop_that_keeps_types)(op, loop)

    def _loop_with_stated_types(self, op: Op, loop: Loop) -> None:
        self._looks_ahead += 1
        given = list(map(_invariant_type, op.operand_types, op.result_types, loop.body.arguments))
        self._iterate(loop, given)
        leaving = _yielded(loop.condition)[1:] or map(_either, op.operand_types, _yielded(loop.body))
        for result, type_, operand in zip(op.results, leaving, op.operand_types, strict=True):
            if not _holds_something(result.type):
                self._editor.refine(result, TensorType(None, operand.element))
            if meet(result.type, type_).shape == type_.shape:
                self._editor.refine(result, TensorType(type_.shape, result.type.element))

    def _loop_that_keeps_types(self, op: Op, loop: Loop) -> None:
        # TensorFlow takes for granted that such a loop keeps its types. Here the body has to bear that out.
        state = list(map(_either, op.operand_types, self._loop_states.get(op, op.operand_types)))
        while True:
            changes = self._editor.changes
            self._iterate(loop, state)
            widened = list(map(_either, state, _yielded(loop.body)))
            if widened == state:
                break
            self._editor.undo(changes)
            self._queue.update(dict.fromkeys(Caller.cast(op).functions if op.has(Caller) else ()))
            self._loop_states[op] = state = widened
        for result, type_ in zip(op.results, _yielded(loop.condition)[1:] or state, strict=True):
            self._editor.refine(result, type_)

    def _iterate(self, loop: Loop, types: Sequence[Type]) -> None:
        self._enter(loop.condition, types)
        self._enter(loop.body, _yielded(loop.condition)[1:] or types)


def _yielded(block: Block) -> Sequence[Type]:
    return block.parent.signature.results if isinstance(block.parent, Function) else block.terminator.operand_types


def _either(first: Type, second: Type) -> Type:
    return most_general(first, second) or TensorType(None, first.element)


def _holds_something(type_: Type) -> bool:
    return isinstance(type_.element, HandleType) and bool(type_.element.subtypes)


def _invariant_type(operand: Type, result: Type, argument: Value) -> Type:
    """The type of a value inside a loop whose results state what may change."""
    if operand.rank is not None and operand.rank == result.rank:
        return TensorType(_either(operand, result).shape, (result if _holds_something(result) else operand).element)
    return argument.type if _holds_something(argument.type) else TensorType(argument.type.shape, operand.element)
