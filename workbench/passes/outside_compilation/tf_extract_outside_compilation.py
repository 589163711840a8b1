from workbench.analysis.devices_of_clusters import host_devices
from workbench.dialects.tf.placement import OUTSIDE_COMPILATION
from workbench.dialects.tf_device import RETURN, Cluster, Launch, ParallelExecute
from workbench.ir import Block, Builder, Module, Op, Value, types_of
from workbench.ops.rewiring import erase_yielded
from workbench.passes import ModulePass, register_pass
from workbench.passes.outside_compilation.markers import MAP_MARKER, can_transfer, is_marked, marked_ancestor
from workbench.passes.outside_compilation.shard_transfers import Shards
from workbench.passes.outside_compilation.splitting import Splitter


@register_pass("tf-extract-outside-compilation")
class ExtractOutsideCompilation(ModulePass):
    """Run a cluster's marked ops on the host at the same time as the cluster, with transfers between them.

    Control flow that holds marked ops runs on both sides, and the device sends the host its decisions.

    Before:
        module attributes {tf.devices = ["/job:localhost/replica:0/task:0/device:CPU:0"]} {
          func.func @main(%x: tensor<f32>) -> tensor<f32> {
            %0 = "tf_device.cluster"() ({
              %exp = "tf.Exp"(%x) : (tensor<f32>) -> tensor<f32>
              %sin = "tf.Sin"(%exp) {_xla_outside_compilation = "0"} : (tensor<f32>) -> tensor<f32>
              %log = "tf.Log"(%sin) : (tensor<f32>) -> tensor<f32>
              tf_device.return %log : tensor<f32>
            }) : () -> tensor<f32>
            return %0 : tensor<f32>
          }
        }

    After:
        !key = tensor<3x!tf_type.string>
        module attributes {tf.devices = ["/job:localhost/replica:0/task:0/device:CPU:0"]} {
          func.func @main(%x: tensor<f32>) -> tensor<f32> {
            %both = "tf_device.parallel_execute"() ({
              "tf_device.launch"() ({
                %key = "tf._XlaCompileMlirPlaceholderProgramKey"() : () -> !key
                %exp = "tf._XlaRecvAtHost"(%key) {key = "host_compute_channel_0_args", device_ordinal = 0,
                    _xla_has_host_transfer = true} : (!key) -> tensor<f32>
                %sin = "tf.Sin"(%exp) : (tensor<f32>) -> tensor<f32>
                "tf._XlaSendFromHost"(%sin, %key) {key = "host_compute_channel_0_retvals", device_ordinal = 0,
                    _xla_has_host_transfer = true} : (tensor<f32>, !key) -> ()
                tf_device.return
              }) {device = "/job:localhost/replica:0/task:0/device:CPU:0"} : () -> ()
              tf_device.return
            }, {
              %0 = "tf_device.cluster"() ({
                %exp = "tf.Exp"(%x) : (tensor<f32>) -> tensor<f32>
                %sin = "tf._XlaHostComputeMlir"(%exp) {send_key = "host_compute_channel_0_args",
                    recv_key = "host_compute_channel_0_retvals", host_mlir_module = ""} : (tensor<f32>) -> tensor<f32>
                %log = "tf.Log"(%sin) : (tensor<f32>) -> tensor<f32>
                tf_device.return %log : tensor<f32>
              }) : () -> tensor<f32>
              tf_device.return %0 : tensor<f32>
            }) : () -> tensor<f32>
            return %both : tensor<f32>
          }
        }
    """

    def run(self, module: Module) -> None:
        for op in filter(is_marked, module.walk()):
            if ancestor := marked_ancestor(op):
                raise op.error(f"is marked for outside compilation inside {ancestor.name}, which is marked too")
        for cluster in module.walk(Cluster):
            if marked := list(filter(is_marked, cluster.walk())):
                _extract(cluster, marked)
            for type_ in cluster.result_types:
                if not can_transfer(type_):
                    raise cluster.error(f"returns a {type_}, which XLA does not have; compute it on the host")
        for op in filter(is_marked, module.walk()):
            op.discard(OUTSIDE_COMPILATION, MAP_MARKER)


def _extract(cluster: Op, marked: list[Op]) -> None:
    hosts = host_devices(cluster)
    shards = Shards(len(hosts)) if _is_mapped(cluster, marked) else None
    splitter = Splitter(cluster, marked, shards)
    splitter.split()
    for op in marked:
        op.explain("it runs on the host while the cluster runs, and exchanges values with it")
    others = [splitter.channels.copy_for_core(core) for core in range(1, len(hosts))] if shards else []
    _run_in_parallel(cluster, [splitter.host, *others], hosts)


def _is_mapped(cluster: Op, marked: list[Op]) -> bool:
    is_mapped = MAP_MARKER in marked[0]
    for op in marked:
        if MAP_MARKER in op and op.parent is not cluster:
            raise op.error("cannot be mapped over shards inside control flow")
        if (MAP_MARKER in op) != is_mapped:
            raise op.error("mixes mapped and ordinary outside compilation in one cluster").note("with this", marked[0])
    return is_mapped


def _run_in_parallel(cluster: Op, bodies: list[Block], hosts: list[str]) -> None:
    """Put the cluster beside launches of `bodies`. The first returns those of its results that the host makes."""
    terminator, place = cluster.body.terminator, Builder.after(cluster)
    returned = dict(zip(cluster.results, terminator.operands, strict=False))
    order = {op: position for position, op in enumerate(bodies[0].ops)}
    positions = {result: order[value.op] for result, value in returned.items() if value.op and value.op in order}
    from_host = sorted(positions, key=positions.__getitem__)
    from_device = [result for result in cluster.results if result not in positions]

    blocks = []
    for body, host in zip(bodies, hosts, strict=False):
        results: list[Value] = from_host if body is bodies[0] else []
        Builder.at_end(body, cluster).op(RETURN, [returned[result] for result in results])
        builder = Builder.at_end(Block(), cluster)
        builder.op(RETURN, builder.op(Launch.NAME, (), types_of(results), {"device": host}, [body]).results)
        blocks.append(builder.block)
    device = Block()
    device.append(cluster)
    end = Builder.at_end(device, cluster).op(RETURN, from_device)
    both = ParallelExecute.build(place, [*blocks, device])
    for old, new in zip([*from_host, *from_device], both.results, strict=True):
        old.replace_uses(new, where=lambda user: user is not end)
    erase_yielded(cluster, [result.index for result in from_host])
