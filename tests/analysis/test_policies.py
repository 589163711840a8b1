import pytest

from workbench import WorkbenchError, parse
from workbench.analysis.constraints import (
    RANK,
    SHAPE,
    VALUE,
    ConstraintSet,
    declared_constraints,
    is_statically_resolved,
    remark_on_inputs,
    remark_on_operands,
)
from workbench.analysis.policies import PolicySet, Refusal, find_policy, policy, propagate_constraints
from workbench.ir import Journal

CHAIN = """func.func @main(%x: tensor<?xf32>, %y: tensor<2xf32>) -> (tensor<*xf32> {tf.constraint = "shape"}) {
  %0 = "test.first"(%x) : (tensor<?xf32>) -> tensor<?xf32>
  %1 = "test.first"(%y) : (tensor<2xf32>) -> tensor<2xf32>
  %2 = "test.second"(%0, %1) : (tensor<?xf32>, tensor<2xf32>) -> tensor<*xf32>
  return %2 : tensor<*xf32>
}"""


@policy("test.first", "test.second")
def inherit(op, results):
    return dict.fromkeys(op.operands, max(results.values())) if results else {}


@pytest.fixture
def main():
    return parse(CHAIN).entry()


def test_a_set_keeps_the_strictest_constraint(main):
    x, y = main.arguments
    constraints = ConstraintSet()
    assert [constraints.add(x, need) for need in (SHAPE, RANK, SHAPE, VALUE)] == [True, False, False, True]
    assert constraints.merge({x: RANK, y: SHAPE}) == {x: VALUE, y: SHAPE}
    assert constraints.resolve() == {x: VALUE}
    constraints.clear()
    assert not constraints


def test_types_resolve_ranks_and_shapes_but_never_values(main):
    values = (*main.returned, *main.arguments)
    resolved = [[is_statically_resolved(value, need) for need in (RANK, SHAPE, VALUE)] for value in values]
    assert resolved == [[False, False, False], [True, False, False], [True, True, False]]


@pytest.mark.parametrize("resolve", [False, True])
def test_declared_constraints_reach_the_arguments(main, resolve):
    found = propagate_constraints(main.regions[0], PolicySet(inherit), declared_constraints(main), resolve=resolve)
    assert found.on(main.arguments) == dict.fromkeys(main.arguments[: 1 if resolve else 2], SHAPE)


def test_propagation_from_roots_stops_at_the_filter(main):
    first, _, second, _ = main.body.ops
    found = propagate_constraints(
        [second], PolicySet(inherit), declared_constraints(main), where=lambda op: op is not first
    )
    assert first.result in found
    assert found.on(main.arguments) == {main.arguments[1]: SHAPE}


def test_the_op_that_stops_propagation_gets_the_error(main):
    only_second = policy("test.second")(inherit.rule)
    with pytest.raises(WorkbenchError, match=r":3:\d+: error: 'test.first' op cannot give the shape of result #0"):
        propagate_constraints(main.body, PolicySet(only_second), declared_constraints(main))


def test_remarks(main):
    constraints = {main.arguments[0]: RANK, main.body.ops[1].result: VALUE}
    with Journal().recording() as journal:
        remark_on_operands(constraints)
        remark_on_inputs(main, constraints)
    assert [(line.location.line, line.message) for line in journal.diagnostics] == [
        (2, "operand #0 constrained to: rank"),
        (4, "operand #1 constrained to: value"),
        (1, "input #0 constrained to: rank"),
    ]


def test_the_first_policy_that_accepts_decides(main):
    refuse = policy()(lambda op, results: Refusal("is shy"))
    op = main.body.first
    assert PolicySet(refuse, inherit).match(op, ConstraintSet()) == {}
    assert PolicySet(refuse).add(policy("other.op")(inherit.rule)).match(op, ConstraintSet()) == Refusal("is shy")


def test_mistakes_are_named(main):
    with pytest.raises(WorkbenchError, match=r"tf.constraint .size."):
        declared_constraints(parse(CHAIN.replace('"shape"', '"size"')).entry())
    with pytest.raises(WorkbenchError, match="got True from the policy"):
        PolicySet(policy()(lambda op, results: True)).match(main.body.first, ConstraintSet())
    with pytest.raises(WorkbenchError, match="no clustering policy 'xal'; there are: xla"):
        find_policy("xal")
