import pytest

from tests.helpers import names, transformed
from workbench.dialects.stablehlo import TOKEN, fields_of
from workbench.ir import WorkbenchError
from workbench.xla import compile_for, jaxlib

NESTED = """
func.func @main(%p: tensor<i1>, %x: tensor<2x3xf32>) -> tensor<2x3xf32> {
  "tf.XlaSendToHost"(%x) {key = "first"} : (tensor<2x3xf32>) -> ()
  %0:2 = "stablehlo.while"(%p, %x) ({
  ^bb0(%more: tensor<i1>, %y: tensor<2x3xf32>):
    "stablehlo.return"(%more) : (tensor<i1>) -> ()
  }, {
  ^bb0(%more: tensor<i1>, %y: tensor<2x3xf32>):
    %again = "stablehlo.if"(%more) ({
      %answer = func.call @ask(%y) : (tensor<2x3xf32>) -> tensor<i1>
      "stablehlo.return"(%answer) : (tensor<i1>) -> ()
    }, {
      "stablehlo.return"(%more) : (tensor<i1>) -> ()
    }) : (tensor<i1>) -> tensor<i1>
    "stablehlo.return"(%again, %y) : (tensor<i1>, tensor<2x3xf32>) -> ()
  }) : (tensor<i1>, tensor<2x3xf32>) -> (tensor<i1>, tensor<2x3xf32>)
  %1 = "tf.XlaRecvFromHost"() {key = "last", shape = #tf_type.shape<2x3>} : () -> tensor<2x3xf32>
  return %1 : tensor<2x3xf32>
}
func.func private @ask(%y: tensor<2x3xf32>) -> tensor<i1> {
  %0:2 = "tf._XlaHostComputeMlir"(%y) {send_key = "a", recv_key = "b"} : (tensor<2x3xf32>) -> (tensor<i1>, tensor<0xf32>)
  return %0#0 : tensor<i1>
}"""


def legalized(text, platform):
    return transformed(text, f"workbench-legalize-host-transfers{{platform={platform}}}")


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_one_token_runs_through_loops_branches_and_calls(platform):
    module = legalized(NESTED, platform)
    jaxlib.verify(module)
    first, last, asking = module.walk("stablehlo.custom_call")
    (loop,) = module.walk("stablehlo.while")
    assert (loop.operands[-1], last.operands[0]) == (first.results[0], loop.results[-1])
    assert asking.operands[0] is module.lookup("ask").arguments[-1]
    assert [str(type_) for type_ in asking.result_types] == [str(TOKEN), "tensor<i1>"]
    assert first["call_target_name"] == f"xla_ffi_python_{platform}_callback"


def test_a_tpu_sends_and_receives_on_channels_of_their_own():
    module = legalized(NESTED, "tpu")
    transfers = list(module.walk("stablehlo.send", "stablehlo.recv"))
    assert [op.name.removeprefix("stablehlo.") for op in transfers][:5] == ["send", "send", "recv", "send", "recv"]
    assert [fields_of(op["channel_handle"])["handle"] for op in transfers] == list(range(1, 9))
    assert "stablehlo.custom_call" not in names(module)


def test_the_tpu_compiler_accepts_the_transfers():
    pytest.importorskip("libtpu")
    assert "is_host_transfer=true" in str(compile_for(legalized(NESTED, "tpu"), "v5e:2x2", 2, 1).hlo)


@pytest.mark.parametrize("type_", ["tensor<?xf32>", "tensor<2x!tf_type.string>"])
def test_only_static_numbers_travel(type_):
    text = f'func.func @main(%x: {type_}) {{\n"tf.XlaSendToHost"(%x) {{key = "k"}} : ({type_}) -> ()\nreturn\n}}'
    with pytest.raises(WorkbenchError, match="only numbers in a static shape"):
        legalized(text, "cpu")
