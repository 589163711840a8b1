"""Each decomposition, and each exposed update, computes what the op's own kernel does."""

import numpy as np
import pytest

from tests.helpers import assert_unchanged, names, transformed
from tests.passes.resources.variable_programs import HANDLE, T, assert_same_values, in_cluster
from workbench import parse
from workbench.dialects.tf import facts
from workbench.ir import WorkbenchError

DECOMPOSE = "tf-device-decompose-resource-ops-in-cluster"
EXPOSE = "workbench-expose-variable-updates"
SLOTS = {"resource", "var", "accum", "accum_update", "linear", "m", "v", "mg", "ms", "mom"}


def update(name, attributes=""):
    """A cluster with the one op, and inputs for it."""
    random, types, inputs = np.random.default_rng(0), [], []
    for operand in facts(name).operands:
        if operand == "indices":
            type_, value = "tensor<2xi32>", np.int32([1, 0])
        elif operand in SLOTS or operand in ("grad", "delta", "value", "updates"):
            type_, value = HANDLE if operand in SLOTS else T, random.uniform(0.1, 0.9, 2).astype(np.float32)
            value = value + 1 if operand == "ms" else value * np.float32([1, -1]) if operand == "var" else value
        else:
            type_, value = "tensor<f32>", np.float32(-0.5 if operand == "lr_power" else random.uniform(0.05, 0.4))
        types.append(type_)
        inputs.append(value)
    arguments = [f"%a{index}" for index in range(len(types))]
    body = f'"{name}"({", ".join(arguments)}) {{{attributes}}} : ({", ".join(types)}) -> ()'
    return in_cluster(", ".join(map("{}: {}".format, arguments, types)), body), inputs


def cluster_ops(module):
    return names(next(module.walk("tf_device.cluster")))


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("tf.AssignAddVariableOp", ""),
        ("tf.AssignSubVariableOp", ""),
        ("tf.ResourceScatterAdd", ""),
        ("tf.ResourceScatterUpdate", ""),
        *[(f"tf.ResourceApply{name}", "") for name in ("GradientDescent", "Adagrad", "AdagradV2", "ProximalAdagrad")],
        *[(f"tf.ResourceApply{name}", "") for name in ("RMSProp", "CenteredRMSProp")],
        *[
            (f"tf.ResourceApply{name}", f"{flag} = {value}")
            for flag, optimizers in [
                ("use_nesterov", ["Momentum", "KerasMomentum", "Adam"]),
                ("multiply_linear_by_lr", ["Ftrl", "FtrlV2"]),
            ]
            for name in optimizers
            for value in ("true", "false")
        ],
    ],
)
def test_decomposition_agrees_with_the_kernel(name, attributes):
    text, inputs = update(name, attributes)
    decomposed = transformed(text, DECOMPOSE)
    assert name not in cluster_ops(decomposed)
    assert_same_values(parse(text), decomposed, inputs)


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("tf.ResourceApplyAdadelta", ""),
        ("tf.ResourceApplyAdagrad", "update_slots = false"),
        ("tf.ResourceScatterMul", ""),
        ("tf.ResourceSparseApplyAdagrad", ""),
    ],
)
def test_what_is_not_decomposed_is_exposed_and_lifted(name, attributes):
    text, inputs = update(name, attributes)
    assert_unchanged(text, DECOMPOSE)
    lifted = transformed(text, f"{EXPOSE},tf-resource-op-lifting")
    assert cluster_ops(lifted) == ["workbench.update", "tf_device.return"]
    assert_same_values(parse(text), lifted, inputs)


def test_an_exposed_reader_assigns_nothing():
    body = f'%out = "tf.ResourceGatherNd"(%v, %at) : ({HANDLE}, tensor<1xi32>) -> tensor<f32>'
    text = in_cluster(f"%v: {HANDLE}, %at: tensor<1xi32>", body, "tensor<f32>")
    exposed = transformed(text, EXPOSE)
    assert cluster_ops(exposed) == ["tf.ReadVariableOp", "workbench.update", "tf_device.return"]
    assert_same_values(parse(text), exposed, [np.float32([3, 4]), np.int32([1])])


@pytest.mark.parametrize("batch_dims", [1, -1])
def test_gather_with_batch_dimensions(batch_dims):
    table, at = "tensor<!tf_type.resource<tensor<2x3x2xf32>>>", "tensor<2x1xi32>"
    body = f'%out = "tf.ResourceGather"(%v, %at) {{batch_dims = {batch_dims}}} : ({table}, {at}) -> tensor<2x1x2xf32>'
    decomposed = transformed(in_cluster(f"%v: {table}, %at: {at}", body, "tensor<2x1x2xf32>"), DECOMPOSE)
    gather = next(decomposed.walk("tf.GatherV2"))
    assert gather["batch_dims"] == gather.operands[2].op["value"].array == 1


@pytest.mark.parametrize(("algorithm", "state"), [(1, [7, 1, 5]), (1, [-3, 1, 5]), (2, [7, 5]), (3, [-256, 0, 5])])
def test_skipping_random_numbers_carries_into_the_high_word(algorithm, state):
    handle = f"tensor<!tf_type.resource<tensor<{len(state)}xi64>>>"
    body = f"""%alg = "tf.Const"() {{value = dense<{algorithm}> : tensor<i32>}} : () -> tensor<i32>
        %out = "tf.RngReadAndSkip"(%v, %alg, %n) : ({handle}, tensor<i32>, tensor<ui64>) -> tensor<3xi64>"""
    text = in_cluster(f"%v: {handle}, %n: tensor<ui64>", body, "tensor<3xi64>")
    decomposed = transformed(text, DECOMPOSE)
    assert "tf.RngReadAndSkip" not in cluster_ops(decomposed)
    assert_same_values(parse(text), decomposed, [np.int64(state), np.uint64(2)])


def test_an_operand_of_the_wrong_kind_is_named():
    text = in_cluster(f"%x: {T}", f'"tf.AssignAddVariableOp"(%x, %x) : ({T}, {T}) -> ()')
    with pytest.raises(WorkbenchError, match=r"\('resource'\), which must hold !tf_type.resource"):
        transformed(text, DECOMPOSE)
