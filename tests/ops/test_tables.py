"""Static lookup tables, which run without TensorFlow."""

import sys

import numpy as np
import pytest

import workbench as wb

TABLE, WORDS, IDS = "tensor<!tf_type.resource>", "tensor<?x!tf_type.string>", "tensor<?xi64>"
TYPES = "key_dtype = !tf_type.string, value_dtype = i64"
NAMED = f'"tf.HashTableV2"() {{{TYPES}, shared_name = "words"}}'
ANONYMOUS = f'"tf.AnonymousHashTable"() {{{TYPES}}}'


def run(table, initializer, *inputs):
    module = wb.parse(f"""
    func.func @main(%keys: {WORDS}, %values: {IDS}, %file: tensor<!tf_type.string>) -> ({IDS}, tensor<i64>, {WORDS}) {{
      %table = {table} : () -> {TABLE}
      {initializer}
      %asked = "tf.Const"() {{value = dense<["cat", "zebra", "the"]> : tensor<3x!tf_type.string>}}
        : () -> tensor<3x!tf_type.string>
      %default = "tf.Const"() {{value = dense<-1> : tensor<i64>}} : () -> tensor<i64>
      %found = "tf.LookupTableFindV2"(%table, %asked, %default)
        : ({TABLE}, tensor<3x!tf_type.string>, tensor<i64>) -> {IDS}
      %size = "tf.LookupTableSizeV2"(%table) : ({TABLE}) -> tensor<i64>
      %all:2 = "tf.LookupTableExportV2"(%table) : ({TABLE}) -> ({WORDS}, {IDS})
      return %found, %size, %all#0 : {IDS}, tensor<i64>, {WORDS}
    }}""")
    result = wb.trace(module).run(*inputs)
    assert not result.tensorflow_kernels
    return [output.tolist() for output in result.outputs]


def from_tensors(name):
    return f"{name}(%table, %keys, %values) : ({TABLE}, {WORDS}, {IDS}) -> ()"


def from_file(attributes):
    types = f"({TABLE}, tensor<!tf_type.string>) -> ()"
    return f'"tf.InitializeTableFromTextFileV2"(%table, %file) {{{attributes}}} : {types}'


@pytest.mark.parametrize(
    ("table", "name"), [(NAMED, '"tf.LookupTableImportV2"'), (ANONYMOUS, '"tf.InitializeTableV2"')]
)
def test_a_table_from_tensors(table, name):
    assert run(table, from_tensors(name), ["the", "cat"], [4, 7], "") == [[7, -1, 4], 2, [b"the", b"cat"]]
    with pytest.raises(wb.WorkbenchError, match="the key b'the' has two values, 4 and 7"):
        run(table, from_tensors(name), ["the", "the"], [4, 7], "")


@pytest.mark.parametrize(
    ("text", "attributes", "found"),
    [
        (b"the\r\ncat\r\n", "key_index = -2, value_index = -1", [1, -1, 0]),
        (b"the\ncat\nzebra", "key_index = -2, value_index = -1, vocab_size = 2, offset = 10", [11, -1, 10]),
        (b"5,the\n9,cat\n", 'key_index = 1, value_index = 0, delimiter = ","', [9, -1, 5]),
    ],
)
def test_a_table_from_a_file(text, attributes, found, tmp_path):
    (file := tmp_path / "words").write_bytes(text)
    assert run(NAMED, from_file(attributes), [], np.int64([]), str(file))[:2] == [found, 2]


def test_a_table_that_was_never_filled():
    with pytest.raises(wb.WorkbenchError, match="the table is not initialized"):
        run(NAMED, "", [], np.int64([]), "")


def test_without_tensorflow_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    assert run(NAMED, from_tensors('"tf.InitializeTableV2"'), ["cat"], [4], "")[0] == [4, -1, -1]
    with pytest.raises(
        wb.WorkbenchError, match=r"(?s)no kernel for tf.MutableHashTableV2.*tpu-workbench\[tensorflow\]"
    ):
        run(NAMED.replace("HashTable", "MutableHashTable"), "", [], np.int64([]), "")
