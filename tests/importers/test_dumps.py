import shutil

import numpy as np
import pytest

import workbench as wb
from workbench import examples
from workbench.cli import main
from workbench.ir import source_position
from workbench.stages.lineage import descendants

X = np.float32([0.1, 0.2, 0.3, 0.4])
GLOG = "I0412 09:15:02.481113 140 bridge.cc:88] TPU bridge is running {\n"


def function(*ops, name="main", type_="tensor<4xf32>", indent=""):
    """A chain of unary ops."""
    values = ["%arg0", *(f"%{index}" for index in range(len(ops)))]
    lines = [f"func.func @{name}(%arg0: {type_}) -> {type_} {{"]
    lines += [f'  %{index} = "tf.{op}"({values[index]}) : ({type_}) -> {type_}' for index, op in enumerate(ops)]
    lines += [f"  return {values[-1]} : {type_}", "}"]
    return "".join(f"{indent}{line}\n" for line in lines)


def module(*ops, **options):
    return f"module {{\n{function(*ops, indent='  ', **options)}}}\n"


def header(when, flag, tail=""):
    return f"// -----// IR Dump {when} SomePass ({flag}){tail} //----- //\n"


@pytest.fixture
def load_log(tmp_path):
    def load(*parts, newline="\n"):
        (tmp_path / "job.log").write_text("".join(parts), newline=newline)
        return wb.load(tmp_path / "job.log")

    return load


def load_files(directory, files):
    for name, text in files.items():
        (directory / f"{name}.mlir").write_text(text)
    return wb.load(directory)


def names(trace):
    return [stage.name for stage in trace]


def op_names(ops):
    return sorted(op.name for op in ops.values())


@pytest.fixture(scope="module")
def real():
    return wb.load(examples.dump_directory())


def test_a_real_dump_has_tensorflows_passes_and_phases(real):
    assert names(real)[:3] == [
        "input",
        "tf-canonicalize-compile-and-replicate-attributes",
        "tf-executor-to-functional-conversion",
    ]
    assert real["tf-tpu-rewrite"].phase == "runtime_lowering"


def test_a_real_dump_keeps_every_module_as_it_was_printed(real):
    files = sorted(examples.dump_directory().iterdir())
    assert [str(stage) for stage in real] == [str(wb.load(file)) for file in files]


def test_a_real_dump_runs_and_checks(real):
    hidden = np.cumsum(np.tanh(np.sin(X)))
    np.testing.assert_allclose(real.run(X, -X, device="cpu").outputs, [np.cos(hidden**2)] * 2, rtol=1e-5)
    report = real.check(X, 2 * X, device="cpu")
    assert report.ok and len(report.agreeing) > len(real)


def test_ops_keep_their_identity_through_a_real_dump(real):
    diff = real["tf-tpu-cluster-formation"].diff
    assert op_names(diff.removed) == ["tf.TPUReplicateMetadata", "tf.TPUReplicatedInput", "tf.TPUReplicatedOutput"]
    assert not real["tf-shape-inference"].diff.added and not real["tf-shape-inference"].diff.moved
    (sine,) = real.first.ops("tf.Sin")
    assert {op.id for op in real.last.ops("tf.Sin")} == set(descendants(sine.id, real.stages))
    (tanh,) = real.first.ops("tf.Tanh")
    assert "made stablehlo.tanh" in repr(real.history(tanh))


def test_one_unreadable_file_loses_no_other(real, tmp_path):
    copy = shutil.copytree(examples.dump_directory(), tmp_path / "dump")
    (broken,) = copy.glob("*after_TPUClusterFormationPass*")
    broken.write_bytes(broken.read_bytes()[:1500])
    (copy / "junk.mlir").write_bytes(bytes(range(256)))
    (copy / "folder.mlir").mkdir()
    trace = wb.load(copy)
    assert names(trace) == [name for name in names(real) if name != "tf-tpu-cluster-formation"]
    assert len(trace.first.diagnostics) == 3
    assert any(broken.name in str(warning) for warning in trace.first.diagnostics)


def test_a_pass_with_only_a_before_file_is_idle(tmp_path):
    files = {
        "step.0000.main.bridge_before": module("Neg", "Neg", "Exp"),
        "step.0001.phase1.before_CSEPass": header("Before", "cse") + module("Neg", "Neg", "Exp"),
        "step.0002.phase1.before_Canonicalizer": header("Before", "canonicalize") + module("Neg", "Neg", "Exp"),
        "step.0003.phase1.after_Canonicalizer": header("After", "canonicalize") + module("Exp"),
        "step.0004.main.bridge_after": module("Exp"),
    }
    trace = load_files(tmp_path, files)
    assert [(stage.name, stage.is_idle) for stage in trace] == [
        ("input", False),
        ("cse", True),
        ("canonicalize", False),
    ]
    assert op_names(trace.last.diff.removed) == ["tf.Neg", "tf.Neg"]


def test_the_files_of_a_device_compilation_are_ordered_by_their_meaning(tmp_path):
    files = {
        "build_hlo_tf_after": module("Sin"),
        "0000_mlir_bridge_CSEPass_after": header("After", "cse") + module("Identity", "Sin"),
        "compile_graph_setup_before": module("Identity", "Identity", "Sin"),
    }
    assert names(load_files(tmp_path, files)) == ["input", "cse", "build_hlo_tf_after"]


def test_other_programs_stand_alone_after_the_main_one(tmp_path):
    files = {
        "init.0000.main.before": module("Abs", name="init", type_="tensor<i32>"),
        "step.0000.main.before": module("Identity", "Sin", name="step"),
        "step.0001.phase.after_X": header("After", "canonicalize") + module("Sin", name="step"),
    }
    trace = load_files(tmp_path, files)
    assert [(stage.name, stage.phase) for stage in trace] == [
        ("input", ""),
        ("canonicalize", "phase"),
        ("input", "@init"),
    ]
    np.testing.assert_allclose(trace.run(X).outputs[0], np.sin(X), rtol=1e-6)
    assert trace.check(X).ok
    assert trace[2].run(-3).outputs == [3]


def test_device_programs_of_one_signature_are_told_apart(tmp_path):
    files = {}
    for index, op in enumerate(["Sin", "Cos", "Sin"]):
        suffix, start = f"_{index}" if index else "", module("Identity", op)
        files[f"compile_graph_setup_before{suffix}"] = start
        files[f"{2 * index:04}_mlir_bridge_Pass_before"] = header("Before", "canonicalize") + start
        files[f"{2 * index + 1:04}_mlir_bridge_Pass_after"] = header("After", "canonicalize") + module(op)
        files[f"compile_graph_setup_after{suffix}"] = module(op)
    trace = load_files(tmp_path, files)
    assert names(trace) == ["input", "canonicalize"] * 3
    assert [op_names(stage.diff.removed) for stage in trace.stages[1::2]] == [["tf.Identity"]] * 3


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_noise_in_a_log_is_skipped_and_lines_keep_their_numbers(load_log, newline):
    interrupted = module("Exp").replace("    return", f"{GLOG}    return")
    parts = [GLOG, header("After", "inline"), module("Sin"), GLOG, "  at frame 3\n", GLOG[:30], header("After", "cse")]
    trace = load_log(*parts, interrupted, GLOG, module("Cos"), newline=newline)
    assert names(trace) == ["inline", "cse"]
    assert source_position(trace.last.ops("tf.Exp")[0].location).line == 14


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("// -----// IR Dump After CSEPass: cse ('func.func' operation: @main) //----- //", "cse"),
        ("// -----// IR Dump After Inliner: inline{a=1 b={x,y}} ('builtin.module' operation) //----- //", "inline"),
        ("// -----// IR Dump After CSE (cse) ('builtin.module' operation) //----- //", "cse"),
        ("// -----// IR Dump After mlir::TF::(anonymous namespace)::Sink (tf-sink) //----- //", "tf-sink"),
        ("// *** IR Dump After mlir::TF::SinkPass ***", "SinkPass"),
    ],
)
def test_each_spelling_of_a_header(load_log, line, name):
    assert load_log(header("After", "first"), module("Sin"), line, "\n", module("Cos")).last.name == name


def test_check_names_the_dumped_pass_that_changed_the_result(load_log):
    steps = {"inline": ("Neg", "Neg", "Sin"), "canonicalize": ("Sin",), "buggy": ("Cos",), "cse": ("Cos",)}
    trace = load_log(*(header("After", flag) + module(*ops) for flag, ops in steps.items()))
    assert trace.check(X).first_divergence.name == "buggy"
    assert trace["cse"].is_idle


def test_in_a_log_of_befores_a_change_is_the_earlier_passs(load_log):
    trace = load_log(
        header("Before", "canonicalize"), module("Identity", "Sin"), header("Before", "cse"), module("Sin")
    )
    assert names(trace) == ["input", "canonicalize", "cse"]
    assert op_names(trace["canonicalize"].diff.removed) == ["tf.Identity"]
    assert "did not finish" in str(trace["cse"].diagnostics[0])


def test_a_change_by_passes_that_were_not_dumped_is_blamed_on_none_that_was(load_log):
    parts = [header("Before", "cse"), module("Identity", "Sin"), header("Before", "inline"), module("Sin")]
    trace = load_log(*parts, header("After", "inline"), module("Cos"))
    assert names(trace) == ["input", "cse", "before-inline", "inline"]
    assert trace["cse"].is_idle


def test_lone_functions_are_put_back_in_their_module(load_log):
    call = '"tf.PartitionedCall"(%arg0) {config = "", config_proto = "", executor_type = "", f = @helper}'
    caller = function("Identity").replace('"tf.Identity"(%arg0)', call)
    trace = load_log(
        *(header("After", "cse") + text for text in (caller, function("Identity", "Sin", name="helper"))),
        *(header("After", "canonicalize") + text for text in (caller, function("Sin", name="helper"))),
    )
    assert names(trace) == ["cse", "canonicalize"]
    assert op_names(trace.last.diff.removed) == ["tf.Identity"]
    np.testing.assert_allclose(trace.run(X).outputs[0], np.sin(X), rtol=1e-6)


def test_a_pass_that_failed_is_shown_and_blamed(load_log):
    invalid = module("Sin").replace("return %0 : tensor<4xf32>", "return")
    failed = "// -----// IR Dump After Rewrite Failed (tf-tpu-rewrite) //----- //\n"
    trace = load_log(header("After", "cse"), module("Sin"), failed, invalid)
    assert "tf.Sin" in str(trace["tf-tpu-rewrite"])
    assert trace.check(X).first_divergence.name == "tf-tpu-rewrite"
    with pytest.raises(wb.WorkbenchError, match="the pass tf-tpu-rewrite failed"):
        trace.run(X)


@pytest.mark.parametrize("flags", [[], ["-mlir-print-debuginfo"], ["-mlir-print-op-generic"]])
def test_our_own_log_gives_back_our_own_stages(load_log, capfd, flags):
    file, pipeline = examples.DATA / "branches.mlir", "tf-replicated-clustering-bridge-v2"
    assert main(["opt", f"-{pipeline}", "-mlir-print-ir-after-all", *flags, str(file)]) == 0
    logged, ours = load_log(capfd.readouterr().err), wb.trace(wb.load(file), pipeline).stages[1:]
    assert [(s.name, s.text(generic=True)) for s in logged] == [(s.name, s.text(generic=True)) for s in ours]
    assert logged["tf-tpu-cluster-formation"].phase == pipeline
    for name in ("tf-executor-to-functional-conversion", "tf-tpu-cluster-formation"):
        assert op_names(logged[name].diff.removed) == op_names(next(s for s in ours if s.name == name).diff.removed)


def test_examples_become_the_inputs_of_a_dump():
    assert len(wb.load(examples.dump_directory(), X, X).first.run().outputs) == 2
