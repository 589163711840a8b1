import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.ops.single_ops import make_op, on_host
from workbench import WorkbenchError
from workbench.dialects.tf import ShapeAttribute
from workbench.ir import type_of
from workbench.ops.infer import infer_types
from workbench.ops.lazy_jax import on_host_device

ROWS = np.float32([[1, 2], [3, 4], [5, 6]])


def exported(shape, platforms):
    with on_host_device():
        argument = jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), np.float32)
        function = jax.export.export(jax.jit(lambda x: jnp.sum(x, 0) / x.shape[0]), platforms=platforms)(argument)
    return {
        "module": bytes(function.mlir_module_serialized),
        "platforms": [name.upper() for name in platforms],
        "version": 9,
    }


@pytest.mark.parametrize(
    ("shape", "platforms"), [("3, 2", ["cpu"]), ("batch, 2", ["cpu"]), ("batch, 2", ["tpu", "cpu"])]
)
def test_module_runs_on_the_host(shape, platforms):
    assert on_host("tf.XlaCallModule", ROWS, **exported(shape, platforms))[0].tolist() == [3, 4]


def test_a_vague_result_gets_its_shape_from_the_module():
    attributes = exported("batch, 2", ["tpu"]) | {"Sout": [ShapeAttribute(None)]}
    op = make_op("tf.XlaCallModule", [type_of(ROWS)], [ROWS.dtype], attributes)
    assert [type_.shape for type_ in infer_types(op, {})] == [(2,)]


def test_module_for_other_shapes_is_refused():
    with pytest.raises(WorkbenchError, match=r"its main function has the type \(tensor<4x2xf32>\)"):
        on_host("tf.XlaCallModule", ROWS, **exported("4, 2", ["cpu"]))


def test_bytes_that_are_no_module_are_refused():
    with pytest.raises(WorkbenchError, match=r"'tf\.XlaCallModule' op .*cannot read its module"):
        on_host("tf.XlaCallModule", ROWS, module="nonsense", version=9)
