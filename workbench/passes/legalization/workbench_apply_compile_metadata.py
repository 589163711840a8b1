from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from workbench.ir import Dictionary, Function, Integer, Module
from workbench.ops.tf.sharding import SHARDING, sharding_in
from workbench.ops.xla_sampling import decide_sampling
from workbench.passes import ModulePass, register_pass
from workbench.passes.legalization.precision import DEFAULT, metadata_precision, request_precision
from workbench.protos import OpSharding, TPUCompileMetadataProto, sharding_text


@register_pass("workbench-apply-compile-metadata")
@dataclass(frozen=True)
class ApplyCompileMetadata(ModulePass):
    """Write the counts of replicas and cores, and the shardings, as XLA reads them.

    Shardings are XLA's text without its braces, with `;` between them. Where they give none, the one on the argument
    or result holds. On one core there are none. `precision` is the least for matrix products: `default`, `high` or
    `highest`. With `xla-sampling`, stateless random ops follow TensorFlow's XLA kernels unless they say otherwise.

    Before:
        func.func @main(%x: tensor<2xf32> {mhlo.sharding = ""}) -> tensor<2xf32> {
          return %x : tensor<2xf32>
        }

    After:
        module attributes {mhlo.num_partitions = 1 : i32, mhlo.num_replicas = 1 : i32} {
          func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {
            return %x : tensor<2xf32>
          }
        }
    """

    replicas: int = 1
    cores: int = 1
    argument_shardings: str = ""
    result_shardings: str = ""
    precision: str = DEFAULT
    xla_sampling: bool = False

    @staticmethod
    def of(metadata: TPUCompileMetadataProto) -> ApplyCompileMetadata:
        cores = max(metadata.num_cores_per_replica, 1)
        sides = [_joined(item.sharding for item in side if cores > 1) for side in (metadata.args, metadata.retvals)]
        replicas, precision = max(metadata.num_replicas, 1), metadata_precision(metadata)
        return ApplyCompileMetadata(replicas, cores, sides[0], sides[1], precision, xla_sampling=True)

    def run(self, module: Module) -> None:
        module.update({"mhlo.num_replicas": Integer(self.replicas), "mhlo.num_partitions": Integer(self.cores)})
        main = module.entry()
        request_precision(module, self.precision)
        if self.xla_sampling:
            decide_sampling([main], under_xla=True)
        main.argument_attributes = self._sharded(main, main.argument_attributes, self.argument_shardings)
        main.result_attributes = self._sharded(main, main.result_attributes, self.result_shardings)

    def _sharded(self, main: Function, dictionaries: Sequence[Dictionary], shardings: str) -> list[Dictionary]:
        if self.cores == 1:
            return [attributes.without(SHARDING) for attributes in dictionaries]
        given = {index: f"{{{text}}}" for index, text in enumerate(shardings.split(";")) if text}
        texts = [given.get(index) or attributes.get(SHARDING, "") for index, attributes in enumerate(dictionaries)]
        return [
            attributes.updated({SHARDING: sharding_text(sharding_in(main, text))})
            for attributes, text in zip(dictionaries, texts, strict=True)
        ]


def _joined(shardings: Iterable[OpSharding]) -> str:
    return ";".join(sharding_text(sharding)[1:-1] for sharding in shardings)
