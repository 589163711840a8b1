"""Changing the types of values in place, with casts for the users that need the old ones."""

from functools import lru_cache

from workbench.dialects.tf import HandleType, are_cast_compatible, cast, most_refined
from workbench.ir import Builder, Function, Op, TensorType, Type, Value, shapes_agree
from workbench.ops.control_flow import Branch
from workbench.ops.inference_limits import CASTS, TAKES_ANY_SHAPE
from workbench.ops.shape_rules import merge


@lru_cache(maxsize=4096)
def can_be_refined(type_: Type) -> bool:
    if not isinstance(type_, TensorType):
        return False
    element = type_.element
    is_vague = isinstance(element, HandleType) and (not element.subtypes or any(map(can_be_refined, element.subtypes)))
    return is_vague or not type_.is_static


@lru_cache(maxsize=4096)
def meet(current: Type, other: Type) -> Type:
    """`current`, with what `other` adds to its shape and to what it holds. In a contradiction, `current` stands."""
    if not (can_be_refined(current) and isinstance(other, TensorType) and shapes_agree(current.shape, other.shape)):
        return current
    element = current.element
    if isinstance(element, HandleType):
        element = most_refined(element, other.element) or element
    shape = merge(current.shape, other.shape)
    return current if (shape, element) == (current.shape, current.element) else TensorType(shape, element)


def accepts_any_shape(user: Op) -> bool:
    return user.dialect in ("tf", "workbench") or user.name in TAKES_ANY_SHAPE


def only_return(function: Op | None) -> Op | None:
    """The return of a function that has just one, at its end. Only then can its result types change."""
    if not isinstance(function, Function):
        return None
    ends = [block.terminator for block in function.blocks]
    return ends[-1] if [end for end in ends if end.name == "func.return"] == ends[-1:] else None


class Editor:
    """Retypes values, and remembers their old types so that a wrong assumption can be taken back."""

    def __init__(self) -> None:
        self._trail: list[tuple[Value, Type]] = []

    @property
    def changes(self) -> int:
        return len(self._trail)

    def refine(self, value: Value, type_: Type) -> None:
        self.retype(value, meet(value.type, type_))

    def retype(self, value: Value, type_: Type) -> None:
        if (old := value.type) is type_:
            return
        insisting = [(user, index) for user, index in value.uses if _insists(user, index, type_)]
        self._trail.append((value, old))
        value.type = type_
        if insisting:
            builder = Builder.after(value.op) if value.op else Builder.at_start(value.block, insisting[0][0])
            restored = cast(builder, value, old)
            for user, index in insisting:
                user.set_operand(index, restored)

    def undo(self, changes: int) -> None:
        """Give values the types that they had when `self.changes` was `changes`."""
        functions = set()
        while len(self._trail) > changes:
            value, old = self._trail.pop()
            value.type = old
            if value.op is None or value.op.is_attached:
                functions.add(value.block.parent)
        for function in functions:
            if isinstance(function, Function) and only_return(function):
                function.update_signature()

    def refine_returned(self, end: Op) -> None:
        """Return what a cast is given, if the cast only hides its shape; or else a cast that keeps the shape."""
        for index, value in enumerate(end.operands):
            if not (hiding := value.producer(*CASTS)):
                continue
            source = hiding.operands[0]
            if (refined := meet(value.type, source.type)) is value.type:
                continue
            if refined is not source.type:
                attributes = {"Truncate": hiding.get("Truncate", False)}
                source = Builder.before(end, hiding).value("tf.Cast", [source], value.type, attributes)
                self.retype(source, refined)
            end.set_operand(index, source)
            if not hiding.is_used:
                hiding.erase("it only hid the shape of what the function returns")


def _insists(user: Op, index: int, type_: Type) -> bool:
    if user.name == "func.return":
        return only_return(user.parent) is None
    if index and (branch := Branch.of(user)):  # A branch that is never taken may be written for other shapes.
        return not all(are_cast_compatible(block.arguments[index - 1].type, type_) for block in branch.blocks)
    return not accepts_any_shape(user)
