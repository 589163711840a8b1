from workbench.analysis.devices import parse_device
from workbench.dialects.tf_executor import CONTROL, TOKEN, Graph, Island
from workbench.dialects.tf_executor.ops import ENTER, EXIT, LOOP_COND, MERGE, SINK, SOURCE, SWITCH
from workbench.ir import Function, Op, Value
from workbench.passes import FunctionPass, register_pass

_V1_FORWARDERS = (ENTER, EXIT, MERGE, SWITCH, SOURCE, SINK)
_FOLLOWERS = frozenset({"tf.Identity", "tf.IdentityN", "tf.Shape", *_V1_FORWARDERS})


@register_pass("tf-tpu-device-propagation")
class PropagateTPUDevices(FunctionPass):
    """Place ops that only forward values on the TPU that has those values, which saves copies to the host.

    Before:
        func.func @main(%x: tensor<f32> {tf.device = "/device:TPU:1"}) -> tensor<f32> {
          %0 = tf_executor.graph {
            %same, %control = tf_executor.island wraps "tf.Identity"(%x) : (tensor<f32>) -> tensor<f32>
            tf_executor.fetch %same : tensor<f32>
          }
          return %0 : tensor<f32>
        }

    After:
        func.func @main(%x: tensor<f32> {tf.device = "/device:TPU:1"}) -> (tensor<f32> {tf.device = "/device:TPU:1"}) {
          %0 = tf_executor.graph {
            %same, %control = tf_executor.island wraps "tf.Identity"(%x) {device = "/device:TPU:1"}
              : (tensor<f32>) -> tensor<f32>
            tf_executor.fetch %same : tensor<f32>
          }
          return %0 : tensor<f32>
        }
    """

    def run(self, function: Function) -> None:
        graph = Graph.of(function)
        if graph is None or len(function.blocks) > 1 or function.returned != graph.results:
            return
        arguments = zip(function.arguments, function.argument_attributes, strict=True)
        devices = {value: own["tf.device"] for value, own in arguments if _is_tpu(own.get("tf.device"))}
        while _sweep(graph, devices):
            pass
        results = enumerate(zip(graph.fetch.operands, function.result_attributes, strict=False))
        placed = {
            index: devices[value] for index, (value, own) in results if value in devices and not own.get("tf.device")
        }
        function.annotate_results("tf.device", placed)


def _sweep(graph: Graph, devices: dict[Value, str]) -> bool:
    """Place what can be placed, first to last. True if a loop's back edge calls for another sweep."""
    again = False
    for node in graph.body.ops:
        op = node.wrapped if isinstance(node, Island) else node if node.name in _V1_FORWARDERS else None
        partner = _other_end(node)
        if op is None or (partner and partner.get("device") != op.get("device")):
            continue
        if op.name in _FOLLOWERS and not op.get("device") and (device := _common_device(op, devices)):
            op["device"] = device
            if partner:
                partner["device"], again = device, True
        if _is_tpu(op.get("device")):
            devices.update(dict.fromkeys(node.results, op["device"]))
    return again


def _other_end(node: Op) -> Op | None:
    """The sink of a loop's source, or the source of its sink."""
    if node.name == SOURCE:
        return node.results[1].users[0]
    return node.operands[0].op if node.name == SINK else None


def _common_device(op: Op, devices: dict[Value, str]) -> str | None:
    inputs = [value for value in op.operands if value.type not in (CONTROL, TOKEN)]
    if op.name == SWITCH:
        inputs = [value for value in inputs if not value.producer(LOOP_COND)]
    found = {devices.get(value) for value in inputs}
    return found.pop() if len(found) == 1 else None


def _is_tpu(device: object) -> bool:
    name = parse_device(device) if isinstance(device, str) else None
    return name is not None and name.type == "TPU"
