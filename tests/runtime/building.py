"""Short ways to write the modules that these tests run."""

import numpy as np

from workbench import parse
from workbench.ir.embedding import embed
from workbench.ir.strings import quote
from workbench.protos import TPUCompileMetadataProto, data_type, encode, parse_sharding, shape_proto, to_text
from workbench.runtime import Runner

ALIASES = {
    "$F": "tensor<f32>",
    "$I": "tensor<i32>",
    "$B": "tensor<i1>",
    "$T": "tensor<2xf32>",
    "$D": "tensor<?xf32>",
    "$R": "tensor<*x!tf_type.resource>",
    "$S": "tensor<!tf_type.string>",
    "$K": "tensor<3x!tf_type.string>",
}


def module(text):
    for alias, spelling in ALIASES.items():
        text = text.replace(alias, spelling)
    return parse(text, "test.mlir")


def run(text, *inputs, **options):
    return Runner(module(text), **options).run(inputs)


def outputs(text, *inputs):
    return [output.tolist() for output in run(text, *inputs).outputs]


def f32(*values):
    return np.array(values, np.float32)


def compile_op(program, *, replicas=1, cores=1, shapes=(), shardings=(), result_shardings=(), text=False, **fields):
    """Lines that compile `program` and define `%key#1`, `%key#2`, ... for its cores. `shapes` are operand names."""
    embedded = module(program)
    signature = embedded.entry().signature

    def sharding(given, index):
        return parse_sharding(given[index] if given else "{replicated}")

    metadata = TPUCompileMetadataProto(
        args=[
            {"dtype": data_type(type_), "shape": shape_proto(type_.shape), "sharding": sharding(shardings, index)}
            for index, type_ in enumerate(signature.inputs)
        ],
        retvals=[{"sharding": sharding(result_shardings, index)} for index in range(len(signature.results))],
        num_replicas=replicas,
        num_cores_per_replica=cores,
        **fields,
    )
    blob = to_text(metadata) if text else encode(metadata)
    attributes = f"metadata = {quote(blob)}, mlir_module = {quote(embed(embedded))}".replace("$", "\\24")
    types = f"({', '.join(['tensor<?xi64>'] * len(shapes))}) -> ($S{', $K' * cores})"
    return f"""%key:{cores + 1} = "tf._TPUCompileMlir"({", ".join(shapes)}) {{{attributes}}} : {types}
      "tf.TPUCompileSucceededAssert"(%key#0) : ($S) -> ()"""
