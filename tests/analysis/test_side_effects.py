import itertools
import random

import pytest

from tests.effectful_programs import UNKNOWN, assign, parsed_ops, read, send
from workbench.analysis.effect_order import EffectOrder
from workbench.analysis.side_effects import UNKNOWN_STATE, Access, SideEffects, is_erasable, is_pure, must_execute
from workbench.ir import Module, Op
from workbench.ops.effects import State

FUNCTIONS = f"""
func.func @nothing() {{ return }}
func.func @forever() {{ func.call @forever() : () -> ()
  return }}
func.func @store(%v: !h, %x: !f) {{ {assign("%v")}
  return }}
func.func @shout(%s: !s) {{ {UNKNOWN}
  return }}
func.func private @elsewhere()
"""
SINE = '"tf.Sin"(%x) : (!f) -> !f'
NORMAL = '"tf.RandomStandardNormal"(%dims) : (tensor<0xi32>) -> !f'
CHECK = '"tf.CheckNumerics"(%x) {message = ""} : (!f) -> !f'
STORE_A = "func.call @store(%a, %x) : (!h, !f) -> ()"


def launched(line):
    return f'"tf_device.launch"() ({{ {line}\n tf_device.return }}) {{device = "CPU"}} : () -> ()'


@pytest.mark.parametrize(
    ("line", "pure", "erasable"),
    [
        (SINE, True, True),
        (read("%a"), False, True),
        ('"tf.VarHandleOp"() {container = "", shared_name = "v"} : () -> !h', False, True),
        (assign("%a"), False, False),
        (NORMAL, False, False),
        (CHECK, False, False),
        ('"tf.Mystery"() : () -> ()', False, False),
        ('"tf.Mystery"() {is_stateless = true} : () -> ()', True, False),
        (launched(SINE), True, False),
        (launched(assign("%a")), False, False),
        ('"tf.PartitionedCall"() {f = @nothing} : () -> ()', True, True),
        ('"tf.PartitionedCall"(%s) {f = @shout} : (!s) -> ()', False, False),
        ("func.call @forever() : () -> ()", True, False),
        ("func.call @elsewhere() : () -> ()", False, False),
    ],
)
def test_purity(line, pure, erasable):
    op = parsed_ops(line, functions=FUNCTIONS)[0]
    assert (is_pure(op), is_erasable(op)) == (pure, erasable)


def test_a_check_must_execute():
    assert [must_execute(op) for op in parsed_ops(CHECK, SINE, UNKNOWN)[:-1]] == [True, False, False]


def execute(update):
    indices = f"device_var_reads_indices = [0], device_var_updates_indices = [{update}]"
    return f'"tf.TPUExecuteAndUpdateVariables"(%a, %s) {{{indices}}} : (!h, !s) -> ()'


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([assign("%a"), read("%a"), read("%a"), assign("%a")], [[], [0], [0], [1, 2]]),
        ([assign("%a"), assign("%b"), read("%a")], [[], [], [0]]),
        ([read("%a"), assign("%b"), UNKNOWN, read("%a"), assign("%a")], [[], [], [0, 1], [2], [3]]),
        ([NORMAL, assign("%a"), NORMAL], [[], [], [0]]),
        ([send("k"), UNKNOWN, send("other"), send("k")], [[], [], [], [0]]),
        ([UNKNOWN, CHECK, SINE, UNKNOWN], [[], [], [], [0]]),
        ([launched(assign("%a")), read("%b"), read("%a")], [[], [], [0]]),
        ([STORE_A, read("%b"), read("%a")], [[], [], [0]]),
        ([read("%b"), "func.call @shout(%s) : (!s) -> ()"], [[], [0]]),
        ([execute(-1), read("%a"), execute(0), read("%a")], [[], [], [0, 1], [2]]),
    ],
)
def test_direct_predecessors(lines, expected):
    ops = parsed_ops(*lines, functions=FUNCTIONS)[:-1]
    effects = SideEffects(Module.around(ops[0]))
    assert [[ops.index(other) for other in effects.predecessors(op)] for op in ops] == expected


def test_successors_and_sinks():
    write, first, second, _, other, _ = parsed_ops(assign("%a"), read("%a"), read("%a"), SINE, assign("%b"))
    effects = SideEffects(Module.around(write))
    assert effects.successors(write) == [first, second]
    assert effects.sinks(write.block) == [first, second, other]


def random_branches(choose, outer, names):
    """The branches of each op of a block with nested parallel groups."""
    for _ in range(choose([1, 2, 3])):
        if len(outer) < 2 and choose([True, False]):
            group = next(names)
            for branch in "012":
                yield from random_branches(choose, {**outer, group: branch}, names)
        else:
            yield outer


@pytest.mark.parametrize("seed", range(100))
def test_conflicting_ops_are_ordered_unless_they_are_in_parallel_branches(seed):
    choose = random.Random(seed).choice
    order, seen, ancestors = EffectOrder(), [], {}
    for branches in random_branches(choose, {}, (f"p{index}" for index in itertools.count())):
        op, state = Op.create("tf.Any"), choose([State("u"), State("v"), UNKNOWN_STATE])
        access = choose([Access.READ, Access.WRITE])
        order.enter(branches)
        direct = order.add(op, {state: access})
        ancestors[op] = direct.union(*(ancestors[other] for other in direct))
        for other, other_state, other_access, other_branches in seen:
            if any(other_branches.get(group, branch) != branch for group, branch in branches.items()):
                assert other not in ancestors[op]
            elif Access.WRITE in access | other_access and (
                state == other_state or UNKNOWN_STATE in (state, other_state)
            ):
                assert other in ancestors[op]
        seen.append((op, state, access, branches))
