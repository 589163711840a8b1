"""Lifts reads and assignments out of the functions that control flow and calls run."""

from dataclasses import dataclass

from workbench.dialects.tf import is_resource
from workbench.dialects.tf.variables import READ, assign
from workbench.ir import Builder, Function, Op, Symbol, Type, Value, omit
from workbench.ops.control_flow import Caller, Loop
from workbench.ops.rewiring import erase_results
from workbench.passes.resources.accesses import Accesses, find_accesses, replace_read
from workbench.passes.resources.callees import Copier, functions_of


@dataclass(frozen=True)
class Lifted:
    """What became of the handles that functions took, by the index that the argument had."""

    unused: list[int]
    value_types: dict[int, Type]
    """The arguments that take values now."""
    assigned: list[int]
    """Those of them whose new values are returned."""


def liftable_arguments(functions: list[Function]) -> dict[int, Accesses]:
    """The accesses to each handle argument that the functions only read, assign or return."""
    first = functions[0].arguments
    keys = {argument: first[argument.index] for function in functions for argument in function.arguments}
    found = find_accesses([function.body for function in functions], keys)
    handles = {handle.index: found.get(handle, Accesses()) for handle in first if is_resource(handle.type)}
    for accesses in handles.values():
        accesses.explain_opaque_user()
    return {index: accesses for index, accesses in handles.items() if not accesses.opaque_user}


def lift_from_control_flow(op: Op, copier: Copier) -> None:
    if not liftable_arguments(functions_of(op)):
        return
    functions, inputs = copier.own_functions(op), Caller.cast(op).inputs
    is_loop = op.has(Loop)
    lifted = _take_values(functions, is_loop)
    if is_loop:
        for index in (*lifted.unused, *lifted.value_types):
            op.results[index].replace_uses(inputs[index])
        for index in lifted.value_types:
            op.results[index].type = lifted.value_types[index]
        finals = [op.results[index] for index in lifted.assigned]
        erase_results(op, lifted.unused)
    else:
        finals = list(op.add_results(functions[0].signature.results[len(op.results) :]))
    op.discard("output_shapes", "_output_shapes")
    _pass_values(op, lifted, finals)


class CallLifting:
    """Calls share one lifted copy of their function; the original stays for other callers."""

    def __init__(self, copier: Copier) -> None:
        self.copier = copier
        self.copies: dict[Function, tuple[Function, Lifted] | None] = {}

    def lift(self, call: Op) -> None:
        (function,) = functions_of(call)
        if len(function.returned) != len(call.results):
            raise call.error(
                f"has {len(call.results)} results, but @{function.symbol} returns {len(function.returned)}"
            )
        passed_through = [index for index, value in enumerate(function.returned) if is_resource(value.type)]
        for index in passed_through:
            if (returned := function.returned[index]).owner is not function.body:
                raise function.error(f"returns a variable as result {index} that is none of its arguments")
            call.results[index].replace_uses(call.operands[returned.index])
        if function not in self.copies:
            self.copies[function] = self.lifted_copy(function, passed_through)
        if found := self.copies[function]:
            copy, lifted = found
            call["f"] = Symbol(copy.symbol)
            erase_results(call, passed_through)
            _pass_values(call, lifted, list(call.add_results(copy.signature.results[len(call.results) :])))

    def lifted_copy(self, function: Function, passed_through: list[int]) -> tuple[Function, Lifted] | None:
        if not liftable_arguments([function]):
            return None
        copy = self.copier.copy(function, "_resource_lifted")
        copy.erase_returned(passed_through)
        return copy, _take_values([copy], is_loop=False)


def _take_values(functions: list[Function], is_loop: bool) -> Lifted:
    """Make the functions take values for handles. A loop's body returns new values in place, others at the end."""
    liftable = liftable_arguments(functions)
    used = {index: accesses for index, accesses in liftable.items() if accesses.ops}
    lifted = Lifted(
        unused=[index for index in liftable if index not in used],
        value_types={index: accesses.value_type(functions[0].arguments[index]) for index, accesses in used.items()},
        assigned=[index for index, accesses in used.items() if accesses.assignments],
    )
    for function in functions:
        for index, type_ in lifted.value_types.items():
            function.arguments[index].type = type_
    for accesses in used.values():
        for read in accesses.reads:
            replace_read(read, read.operands[0])
    for function in functions[is_loop:]:
        terminator = function.body.terminator
        finals = {index: used[index].final_value(function.body, function.arguments[index]) for index in lifted.assigned}
        if is_loop:
            terminator.operands = [finals.get(index, value) for index, value in enumerate(terminator.operands)]
            function.erase_returned(lifted.unused)
        else:
            terminator.operands += tuple(finals.values())
    for accesses in used.values():
        for assignment in accesses.assignments.values():
            assignment.erase("the function returns the new value, and its caller assigns it")
    for function in functions:
        function.update_signature()
        function.erase_arguments(lifted.unused)
        function.discard("tf._input_shapes")
    return lifted


def _pass_values(op: Op, lifted: Lifted, finals: list[Value]) -> None:
    before, after, inputs = Builder.before(op), Builder.after(op), list(Caller.cast(op).inputs)
    for index, final in zip(lifted.assigned, finals, strict=True):
        assign(after, inputs[index], final)
    for index, type_ in lifted.value_types.items():
        inputs[index] = before.value(READ, [inputs[index]], type_)
    Caller.cast(op).inputs = omit(inputs, lifted.unused)
