"""GraphDefs and SavedModels as they come from elsewhere: dumped, malformed, tagged or harmful."""

import shutil
import threading
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from workbench.cli import main
from workbench.ir.provenance import UntrustedError

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own").mkdir()


def written(build, name="own/graph.pb"):
    with tf.Graph().as_default() as graph:
        build()
    Path(name).write_bytes(graph.as_graph_def().SerializeToString())
    return name


def node(name, op, *inputs, dtype="FLOAT", index=None, more=""):
    listed = "".join(f'input: "{tensor}" ' for tensor in inputs)
    numbered = "" if index is None else f'attr {{ key: "index" value {{ i: {index} }} }}'
    typed = f'attr {{ key: "{"dtype" if "Variable" in op else "T"}" value {{ type: DT_{dtype} }} }}'
    return f'node {{ name: "{name}" op: "{op}" {listed} {typed} {numbered} {more} }}\n'


def test_a_dumped_function_takes_and_returns_by_index(capsys):
    nodes = [
        node("_arg_y", "_Arg", index=1),
        node("x", "_Arg", index=0),
        node("v", "_Arg", index=2, dtype="RESOURCE"),
        node("d", "Sub", "x", "_arg_y"),
        node("add", "AssignAddVariableOp", "v", "d"),
        node("second", "_Retval", "x", index=1),
        node("_retval_d", "_Retval", "d", index=0),
    ]
    Path("f.pbtxt").write_text("".join(nodes))
    inputs = np.float32([5, 3, 10])
    for trace in (wb.trace(wb.load("f.pbtxt", *inputs)), wb.trace(wb.load("f.pbtxt"), inputs=list(inputs))):
        result = trace.run()
        assert result.outputs == [2, 5] and result.variables == {2: 12}
        assert trace.check().ok
    assert main(["opt", "-tf-executor-graph-pruning", "f.pbtxt"]) == 0 and '"tf.Sub"' in capsys.readouterr().out


def test_a_graph_keeps_its_tpu_cluster():
    name = written(lambda: v1.tpu.rewrite(tf.square, [v1.placeholder(tf.float32, [2])]))
    trace = wb.trace(wb.load(name, np.float32([2, 3])))
    assert "_tpu_replicate" in trace.first.ops("tf.Square")[0]
    assert trace.programs and trace.run().outputs[-1].tolist() == [4, 9]


def test_a_graph_that_aborts_tensorflow_is_an_error():
    Path("f.pbtxt").write_text(node("x", "_Arg", index=0) + node("y", "_Arg", index=0))
    with pytest.raises(wb.WorkbenchError, match="'x' and 'y' have one index"):
        wb.load("f.pbtxt")
    Path("f.pbtxt").write_text(node("x", "_Arg", index=0) + node("y", "NextIteration", "x"))
    with pytest.raises(wb.WorkbenchError, match=r"f\.pbtxt is not a GraphDef"):
        wb.load("f.pbtxt")
    Path("f.pbtxt").write_text(node("x", "_Arg", index=0) + node("output_RetVal", "_Retval", "x", index=0))
    assert len(wb.load("f.pbtxt").entry().arguments) == 1


def test_a_saved_model_is_tried_in_a_child_only_if_it_was_changed_after_saving(monkeypatch):
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    model = tf.Module()
    tf.saved_model.save(model, "model", tf.function(lambda x: -x, input_signature=[tf.TensorSpec([])]))
    with monkeypatch.context() as patch:
        patch.setattr("workbench.importers.saved_models.rehearsing", None)
        wb.load("model")
    saved = SavedModel.FromString(Path("model/saved_model.pb").read_bytes())
    for function in saved.meta_graphs[0].graph_def.library.function:
        if any(node.op == "Neg" for node in function.node_def):
            function.node_def.add(name="stray", op="_Arg", attr={"T": {"type": 1}, "index": {"i": 7}})
    Path("model/saved_model.pb").write_bytes(saved.SerializeToString())
    with pytest.raises(wb.WorkbenchError, match=r"model is not a SavedModel .* it crashes on it: Check failed"):
        wb.load("model", trusted=True)


def test_check_gives_up_on_tensorflow_and_stops_it(monkeypatch):
    monkeypatch.setattr("workbench.debug.baseline.PATIENCE_SECONDS", 0.2)
    monkeypatch.setattr("workbench.debug.baseline.PATIENCE_FACTOR", 0)
    count = tf.function(lambda n: tf.while_loop(lambda i: i != n, lambda i: [i + 2], [np.int64(0)]), autograph=False)
    module = wb.load(count, np.int64(2))
    reference = module.sample.reference
    module.sample = module.sample._replace(reference=lambda inputs: reference([np.int64(1)]))
    threads = set(threading.enumerate())
    report = wb.trace(module, "canonicalize").check()
    assert "nothing was compared with TensorFlow, which had not finished after 0.2 s" in report.notes
    assert report.baseline != "TensorFlow" and set(threading.enumerate()) <= threads


def test_a_kernel_that_aborts_tensorflow_is_an_error():
    wrong = 'attr { key: "dtype" value { type: DT_FLOAT } } attr { key: "value" value { tensor { dtype: DT_INT32 } } }'
    Path("f.pbtxt").write_text(f'node {{ name: "c" op: "Const" {wrong} }}' + node("y", "Neg", "c"))
    with pytest.raises(wb.WorkbenchError, match=r"TensorFlow crashes when it runs f\.pbtxt"):
        wb.load("f.pbtxt", trusted=True).sample.reference([])


def test_a_dump_gives_the_types_of_its_variables_and_may_have_any_library():
    held = 'attr { key: "_handle_dtypes" value { list { type: DT_FLOAT } } } attr { key: "_handle_shapes" value { list { shape { dim { size: 2 } } } } }'
    nodes = node("v", "_Arg", index=0, dtype="RESOURCE", more=held) + node("read", "ReadVariableOp", "v")
    library = 'library { function { signature { name: "unused" input_arg { name: "x" type_attr: "T" } attr { name: "T" type: "type" } } } }'
    Path("f.pbtxt").write_text(nodes + node("out", "_Retval", "read", index=0) + library)
    module = wb.load("f.pbtxt")
    assert "resource<tensor<2xf32>>" in str(module.entry().arguments[0].type) and wb.trace(module).check().ok


def test_two_graphs_may_name_different_functions_alike():
    graph = v1.GraphDef.FromString(
        Path(written(lambda: tf.function(tf.sin, autograph=False)(tf.constant(0.0)))).read_bytes()
    )
    modules = [wb.load("own/graph.pb")]
    next(node for node in graph.library.function[0].node_def if node.op == "Sin").op = "Cos"
    Path("own/graph.pb").write_bytes(graph.SerializeToString())
    modules.append(wb.load("own/graph.pb"))
    assert [module.sample.reference([])[0] for module in modules] == [[0], [1]]


def test_outputs_need_only_their_own_placeholders():
    def build():
        labels, x = v1.placeholder(tf.float32, [], "labels"), v1.placeholder(tf.float32, [], "x")
        tf.io.write_file("loss", tf.as_string(tf.negative(x, "logits") - labels))

    name = written(build)
    for module in (wb.load(name, 2.0, outputs=["logits"]), wb.load(name, 7.0, 2.0, outputs="logits")):
        trace = wb.trace(module, [])
        assert trace.run().outputs == [-2] and trace.check().ok
    with pytest.raises(wb.WorkbenchError, match="did you mean 'logits'"):
        wb.load(name, outputs=["logit"])


@pytest.mark.parametrize(
    ("op", "effect"),
    [
        ("WriteFile", lambda: tf.io.write_file("own/written", "x")),
        ("WriteFile", lambda: tf.function(lambda: [tf.io.write_file("own/written", "x")][:0], autograph=False)()),
        ("PrintV2", lambda: tf.print("x", output_stream="file://own/written")),
        ("PyFuncStateless", lambda: v1.py_func(lambda: Path("own/written").touch() or 1, [], tf.int64, False)),
    ],
    ids=["write", "in a function", "print", "python"],
)
def test_a_graph_has_effects_only_if_trusted(op, effect):
    with tf.Graph().as_default() as graph:
        effect()
    Path("own/graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
    module = wb.load("own/graph.pb")
    assert f"tf.{op}" in str(module) and "workbench-untrusted" not in str(module)
    for attempt in (wb.trace(module).check, lambda: module.sample.reference([])):
        with pytest.raises(UntrustedError, match=op):
            attempt()
    assert not Path("own/written").exists()
    wb.load("own/graph.pb", trusted=True).sample.reference([])
    assert Path("own/written").exists()


def test_tensorflows_shape_inference_writes_no_file():
    def build():
        urls = [f"file://{Path('own/dumps').absolute()}"]
        tf.fill(tf.raw_ops.DebugIdentity(input=[3], tensor_name="size:0", debug_urls=urls), 1.0)

    name = written(build)
    shutil.rmtree("own/dumps")  # Building the graph was enough.
    assert any(wb.load(name).walk("tf.DebugIdentity")) and not Path("own/dumps").exists()
    wb.load(name, trusted=True)
    assert Path("own/dumps").exists()


def test_a_graph_reads_only_in_its_own_directory():
    for file in ("own/words", "secret"):
        Path(file).write_text(file)
    assert wb.load(written(lambda: tf.io.read_file("own/words"))).sample.reference([])[0] == [b"own/words"]
    with pytest.raises(UntrustedError, match=r"ReadFile op .* reads 'secret'"):
        wb.load(written(lambda: tf.io.read_file("secret"))).sample.reference([])


class Writer(tf.saved_model.experimental.TrackableResource):
    def _create_resource(self):
        return tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[], shared_name="writer")

    def _initialize(self):
        tf.io.write_file("written", "")
        return tf.constant(1)


class Sine(tf.Module):
    def __init__(self):
        self.scale = tf.Variable(2.0)

    @tf.function(input_signature=[tf.TensorSpec([3])])
    def __call__(self, x):
        return tf.sin(x) * self.scale


@pytest.mark.parametrize("signatures", [None, {}])
def test_a_harmful_initializer_does_not_run_and_the_model_still_shows(signatures):
    model = Sine()
    model.writer = Writer()
    tf.saved_model.save(model, "model", signatures=signatures)
    trace = wb.trace(wb.load("model"))
    assert trace.first.ops("tf.Sin")
    for attempt in (trace.run, trace.check):
        with pytest.raises(UntrustedError, match="is initialized, the WriteFile op"):
            attempt()
    assert not Path("written").exists()
    wb.load("model", trusted=True)
    assert Path("written").exists()


def test_a_harmless_signature_runs_beside_a_harmful_one():
    model = Sine()
    model.log = tf.function(lambda: [tf.io.write_file("written", ""), tf.constant(1)][1], input_signature=[])
    tf.saved_model.save(model, "model", signatures={"serving_default": model.__call__, "log": model.log})
    assert wb.trace(wb.load("model"), []).check().ok
    with pytest.raises(UntrustedError, match="WriteFile"):
        wb.load("model", entry="log").sample.reference([])
    assert not Path("written").exists()


def table_of(file):
    return tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(file, tf.string, -2, tf.int64, -1), -1)


def save_table(directory):
    model = tf.Module()
    model.table = table_of("words.txt")
    serve = tf.function(lambda words: model.table.lookup(words), input_signature=[tf.TensorSpec([1], tf.string)])
    tf.saved_model.save(model, directory, signatures=serve)


def save_table_in_tensorflow_1(directory):
    with tf.Graph().as_default(), v1.Session() as session:
        words, offset = v1.placeholder(tf.string, [1]), tf.Variable(0, dtype=tf.int64)
        ids = table_of(str(Path("words.txt").absolute())).lookup(words) + offset
        session.run(offset.initializer)
        v1.saved_model.simple_save(session, directory, {"words": words}, {"ids": ids}, v1.tables_initializer())


@pytest.mark.parametrize("save", [save_table, save_table_in_tensorflow_1])
def test_a_model_reads_its_own_assets_and_no_others(save):
    Path("words.txt").write_text("the\ncat\n")
    save("model")
    sample = wb.load("model", [b"cat"]).sample
    assert sample.reference(sample.inputs)[0][0].tolist() == [1]
    Path("model/assets/words.txt").unlink()
    Path("model/assets/words.txt").symlink_to("../../words.txt")
    with pytest.raises(UntrustedError, match=r"InitializeTableFromTextFile.*outside the program's own directory"):
        wb.trace(wb.load("model"), []).run([b"cat"])


def test_tags_choose_a_meta_graph(capsys):
    builder = v1.saved_model.Builder("tagged")
    for tags, factor in ((["serve"], 2.0), (["serve", "tpu"], 3.0)):
        with tf.Graph().as_default(), v1.Session() as session:
            x = v1.placeholder(tf.float32, [])
            signatures = {"serving_default": v1.saved_model.predict_signature_def({"x": x}, {"y": x * factor})}
            if factor == 2:
                builder.add_meta_graph_and_variables(session, tags, signatures)
            else:
                builder.add_meta_graph(tags, signatures)
    builder.save()
    for tags, expected in (("serve", 2), (["tpu", "serve"], 3)):
        assert wb.trace(wb.load("tagged", 1.0, tags=tags), []).run().outputs == [expected]
    assert main(["trace", "tagged", "--tags", "serve,tpu", "--print", "first"]) == 0
    assert "dense<3.0" in capsys.readouterr().out
    for tags in (None, ["gpu"]):
        with pytest.raises(wb.WorkbenchError, match=r"\['serve'\] or \['serve', 'tpu'\]"):
            wb.load("tagged", tags=tags)
    assert main(["trace", "tagged", "--tags", "serve", "--html", "tagged/saved_model.pb"]) == 1


def test_a_function_brings_its_own_lines():
    def squash(x):
        return tf.tanh(x)  # this very line

    module = wb.load(squash, np.float32(1))
    assert module.provenance.trusted
    assert any(line.endswith("# this very line") for line in module.provenance.source_lines.values())
