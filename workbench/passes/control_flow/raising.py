"""Writing the nodes of a graph with TensorFlow 1 control flow as ops with regions."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from workbench.analysis.frames import Frame, inputs_of, sink_of
from workbench.analysis.side_effects import is_pure
from workbench.dialects import tf
from workbench.dialects.tf.constants import to_predicate
from workbench.dialects.tf.placement import OUTSIDE_COMPILATION
from workbench.dialects.tf.replication import CLUSTER_NAME, DEVICE_TYPE, OLD_CLUSTER_NAME
from workbench.dialects.tf_executor import Island, is_control
from workbench.dialects.tf_executor.ops import ENTER, EXIT, LOOP_COND, MERGE, SOURCE, SWITCH, SWITCH_N
from workbench.ir import I1, I32, UNIT, Block, Builder, Dense, Op, TensorType, Type, Value
from workbench.passes.control_flow.guards import Decision, Guards, is_loop_variable

Member = Op | Frame
_CLUSTER_MARKS = (CLUSTER_NAME, OLD_CLUSTER_NAME, DEVICE_TYPE)


@dataclass
class Writer:
    """Appends copies of nodes to `block`, which runs under the decisions `assumed`."""

    guards: Guards
    block: Block
    assumed: tuple[Decision, ...] = ()
    copies: ChainMap[Value, Value] = field(default_factory=ChainMap)

    def copy_of(self, value: Value) -> Value:
        value = _source(value)
        return self.copies.get(value, value)

    def write(self, members: Iterable[Member]) -> None:
        """Write `members`, which are in order. One that cannot be live under `assumed` is left out."""
        pending = [member for member in members if self._may_be_live(member)]
        while pending:
            plain, pending = _ready(pending, {member for member in pending if self._selector(member) is None})
            for member in plain:
                self._write_member(member)
            if pending:
                pending = self._write_conditional(pending)

    def _may_be_live(self, member: Member) -> bool:
        guard, branches = self.guards.of_member[member], {selector: branch for selector, branch, _ in self.assumed}
        return guard is not None and all(branches.get(selector, branch) == branch for selector, branch, _ in guard)

    def _undecided(self, member: Member) -> Decision | None:
        return next((one for one in self.guards.of_member[member] or () if one not in self.assumed), None)

    def _selector(self, member: Member) -> Value | None:
        """Return the selector of the conditional that `member` is in or ends; None if it belongs in this block."""
        if decision := self._undecided(member):
            return decision.selector
        selector = self.guards.choices[member][0] if isinstance(member, Op) and member in self.guards.choices else None
        return None if any(selector is decision.selector for decision in self.assumed) else selector

    def _write_member(self, member: Member) -> None:
        if isinstance(member, Frame):
            self._write_loop(member)
        elif isinstance(member, Island):
            used = {value: self.copy_of(value) for value in member.captured_values()}
            for op in member.body.ops_without_terminator:
                self.block.append(op.clone(used))
            self.copies.update(zip(member.outputs, (used[value] for value in member.yielded), strict=True))
        elif member.name == MERGE:
            self.copies.update(zip(member.results, self._merged(member), strict=False))
        elif member.name == LOOP_COND:
            self.copies[member.results[0]] = self.copy_of(member.operands[0])

    def _merged(self, merge: Op) -> list[Value]:
        """Return the one input that is live here, and its index if that is used."""
        selector, inputs = self.guards.choices.get(merge) or (None, self.guards.live_inputs(merge))
        chosen = inputs[next((one.branch for one in self.assumed if one.selector is selector), 0)]
        if not merge.results[1].is_used:
            return [self.copy_of(chosen)]
        return [self.copy_of(chosen), tf.constant(Builder.at_end(self.block, merge), merge.operands.index(chosen), I32)]

    def _nested(self, *decisions: Decision, types: Iterable[Type] = ()) -> "Writer":
        return replace(self, block=Block(types), assumed=(*self.assumed, *decisions), copies=self.copies.new_child())

    def _write_conditional(self, pending: list[Member]) -> list[Member]:
        """Write a conditional whose inputs are there, and return the members that are left."""
        selectors = {member: self._selector(member) for member in pending}
        attempts = []
        for selector in dict.fromkeys(selectors[member] for member in _without_inputs(pending)):
            inside, rest = _ready(pending, {member for member in pending if selectors[member] is selector})
            attempts.append((selector, inside, rest, self._read_later(inside, rest)))
            if not attempts[-1][-1]:
                break
        # A gradient reads values of the forward branch. Those become further results.
        selector, inside, rest, read_later = attempts[0] if attempts[-1][-1] else attempts[-1]
        assert selector is not None
        merges = [member for member in inside if isinstance(member, Op) and not self._undecided(member)]
        guarded = [member for member in inside if self._undecided(member)]
        decided = next(filter(None, map(self._undecided, guarded)), None)
        count = decided.outputs if decided else len(self.guards.choices[merges[0]][1])
        origins = merges or _nodes(guarded)
        results = [result for merge in merges for result in merge.results[: 1 + merge.results[1].is_used]]
        branches = [self._nested(Decision(selector, branch, count)) for branch in range(count)]
        for branch in branches:
            branch.write(inside)
            end = Builder.at_end(branch.block, origins)
            kept = [branch.copies.get(value) or _placeholder(end, value) for value in read_later]
            end.op("tf.Yield", [*map(branch.copy_of, results), *kept])
        types = [*(tf.without_ref(value.type) for value in results), *(_unranked(value.type) for value in read_later)]
        builder, blocks = Builder.at_end(self.block, origins), [branch.block for branch in branches]
        if tf.without_ref(selector.type).element is I1:
            made = builder.op("tf.IfRegion", [self._truth(selector, origins)], types, regions=blocks[::-1])
        else:
            made = builder.op("tf.CaseRegion", [self.copy_of(selector)], types, regions=blocks)
        _finish(made, origins)
        self.copies.update(zip([*results, *read_later], made.results, strict=True))
        return rest

    def _read_later(self, inside: Sequence[Member], rest: Sequence[Member]) -> list[Value]:
        made = {node for member in inside if self._undecided(member) for node in _nodes([member])}
        read = (_source(value) for member in rest for value in inputs_of(member) if not is_control(value))
        return [value for value in dict.fromkeys(read) if value.op in made]

    def _write_loop(self, frame: Frame) -> None:
        nodes = [member for member in frame.members if isinstance(member, Op)]
        tests, variables = [node for node in nodes if node.name == LOOP_COND], [*filter(is_loop_variable, nodes)]
        if len(tests) != 1:
            raise frame.enters[0].error(f"has no functional form: its loop has {len(tests)} LoopCond nodes")
        firsts, sinks = zip(*map(_loop_inputs, variables), strict=True) if variables else ((), ())
        goes_on, stops = (Decision(tests[0].results[0], branch, 2) for branch in (1, 0))
        once = [enter for enter in frame.enters if not enter.get("is_constant")]
        irregular = [
            *(enter for enter in once if not all(map(is_loop_variable, enter.users))),
            *(sink for sink in sinks if self.guards.of_member[sink] != (goes_on,)),
            *(node for node in frame.exits if _source(node.operands[0]).op not in variables),
            *(node for node in frame.exits if self.guards.of_member[node] != (stops,)),
            *(node for node in variables if node.results[1].is_used),
        ]
        if irregular:
            raise irregular[0].error("has no functional form: it is not part of a loop as `tf.while_loop` builds one")

        types = [tf.without_ref(variable.results[0].type) for variable in variables]
        work = [m for m in frame.members if isinstance(m, Frame) or not (m.name in (SOURCE, EXIT) or m in variables)]
        stepping = [member for member in work if goes_on in (self.guards.of_member[member] or ())]
        testing = [member for member in work if not {goes_on, stops} & set(self.guards.of_member[member] or ())]
        repeated = _needed_by(stepping, testing)
        if effect := next((node for node in _nodes(repeated) if isinstance(node, Island) and not is_pure(node)), None):
            raise effect.error("has no functional form: it has an effect, and both a loop's test and body use it")
        condition, body = self._nested(types=types), self._nested(goes_on, types=types)
        for writer, members in (condition, testing), (body, [*repeated, *stepping]):
            writer.copies.update(zip((node.results[0] for node in variables), writer.block.arguments, strict=True))
            writer.write(members)
        Builder.at_end(condition.block, tests).op("tf.Yield", [condition._truth(tests[0].results[0], tests)])
        Builder.at_end(body.block, tests).op("tf.Yield", [body.copy_of(sink.operands[1]) for sink in sinks])

        origins = [*tests, *variables, *frame.enters, *frame.exits]
        attributes = {"parallel_iterations": frame.enters[0].get("parallel_iterations", 10), "shape_invariant": UNIT}
        made = Builder.at_end(self.block, origins).op(
            "tf.WhileRegion", map(self.copy_of, firsts), types, attributes, [condition.block, body.block]
        )
        _finish(made, origins)
        finals = dict(zip((node.results[0] for node in variables), made.results, strict=True))
        self.copies.update({node.results[0]: finals[_source(node.operands[0])] for node in frame.exits})

    def _truth(self, predicate: Value, origins: Sequence[Op]) -> Value:
        return to_predicate(Builder.at_end(self.block, origins), self.copy_of(predicate), _marks(origins[0]))


def _source(value: Value) -> Value:
    """Return the value that switches and the entrances of loops hand on as `value`."""
    while not is_control(value) and (op := value.producer(SWITCH, SWITCH_N, ENTER)):
        value = op.operands[0]
    return value


def _nodes(members: Iterable[Member]) -> list[Op]:
    """Return the nodes whose results others read: for a loop, its exits."""
    return [node for member in members for node in (member.exits if isinstance(member, Frame) else [member])]


def _ready(pending: Sequence[Member], wanted: set[Member]) -> tuple[list[Member], list[Member]]:
    """Return those of `wanted` that wait for no other of `pending`, and then the others."""
    taken, rest, missing = [], [], set[Op | None]()
    for member in pending:
        if member in wanted and missing.isdisjoint(value.op for value in inputs_of(member)):
            taken.append(member)
        else:
            rest.append(member)
            missing.update(_nodes([member]))
    return taken, rest


def _without_inputs(pending: Sequence[Member]) -> list[Member]:
    missing = set(_nodes(pending))
    return [member for member in pending if missing.isdisjoint(value.op for value in inputs_of(member))]


def _needed_by(users: Sequence[Member], candidates: Sequence[Member]) -> list[Member]:
    """Return the `candidates` whose data reaches `users`."""

    def producers(member: Member) -> list[Op | None]:
        if isinstance(member, Op) and member.name in (SWITCH, SWITCH_N) and member.operands[1].producer(LOOP_COND):
            return [member.operands[0].op]
        return [value.op for value in inputs_of(member) if not is_control(value)]

    wanted, needed = {op for member in users for op in producers(member)}, []
    for member in reversed(candidates):
        if not wanted.isdisjoint(_nodes([member])):
            needed.append(member)
            wanted.update(producers(member))
    return needed[::-1]


def _loop_inputs(merge: Op) -> tuple[Value, Op]:
    """Return a loop variable's first value, and the sink that takes each next one."""
    inputs = [value for value in merge.operands if not is_control(value)]
    firsts = [value for value in inputs if value.producer(ENTER)]
    sources = [source for value in inputs if (source := value.producer(SOURCE))]
    if (len(inputs), len(firsts), len(sources)) != (2, 1, 1):
        raise merge.error("has no functional form: a loop variable needs one Enter and one NextIteration")
    return firsts[0], sink_of(sources[0])


def _placeholder(builder: Builder, value: Value) -> Value:
    """Return what stands for `value` in a branch that does not compute it. Nothing reads it."""
    type_ = tf.without_ref(value.type)
    if tf.is_variant(type_):
        return builder.value("tf.OptionalNone", [], TensorType((), tf.VARIANT))
    if type_.dtype is None:
        assert value.op is not None
        raise value.op.error(f"has no functional form: it gives a {value.type} to a later conditional")
    dense = Dense(np.full([size or 0 for size in type_.shape or ()], b"" if tf.is_string(type_) else 0, type_.dtype))
    return builder.value("tf.Const", [], dense.type, {"value": dense})


def _unranked(type_: Type) -> Type:
    return TensorType(None, tf.without_ref(type_).element)


def _finish(made: Op, origins: Sequence[Op]) -> None:
    """Put the new op, in place of those inside it, in the TPU computation that its nodes were in."""
    inner = [op for op in made.walk() if op is not made and op.name != "tf.Yield"]
    made["is_stateless"] = all(map(is_pure, inner)) and not any(map(has_reference, inner))
    made.update(_marks(origins[0]))
    if any(mark in made for mark in _CLUSTER_MARKS):
        for op in inner:
            op.discard(*_CLUSTER_MARKS)


def _marks(node: Op) -> Mapping[str, object]:
    marked = node.body.ops[0] if isinstance(node, Island) else node
    return marked.attributes.only([*_CLUSTER_MARKS, OUTSIDE_COMPILATION])


def has_reference(op: Op) -> bool:
    return any(tf.without_ref(type_) is not type_ for type_ in op.operand_types)
