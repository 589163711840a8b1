"""Damaged modules give our own error or a result. Set FUZZ_ROUNDS to try more of them."""

import pytest

from tests.helpers import transformed
from tests.ir.mutations import (
    ANY_DAMAGE,
    CONTROL_FLOW,
    MODULES,
    ROUNDS,
    STEP,
    SUBTLE_DAMAGE,
    V1_LOOP,
    mutant,
    without_hanging,
)
from workbench import WorkbenchError, parse
from workbench.cli import main
from workbench.ir import parse_module, source_position
from workbench.passes import all_passes
from workbench.passes.pipelines import default_pipeline


def parsed(text):
    try:
        return parse_module(text)
    except WorkbenchError as error:
        assert source_position(error.location), error
        return None


def reads_back(text):
    """Whether `text` is valid. If so, each of its printed forms is a text for the same module."""
    if (module := parsed(text)) is None:
        return False
    generic = module.text(generic=True)
    for printed in generic, module.text(), module.text(locations=True):
        assert parse_module(printed).text(generic=True) == generic
    return True


@pytest.mark.parametrize("index", range(len(MODULES)))
def test_the_modules_are_valid_before_the_damage(index):
    assert reads_back(MODULES[index])


def survivors(check, texts):
    count = 0
    for text in texts:
        try:
            with without_hanging():
                count += check(text)
        except BaseException as error:
            error.add_note(f"on this text:\n{text}")
            raise
    return count


@pytest.mark.parametrize("quarter", range(4))
def test_the_parser_refuses_a_module_or_reads_it_back(quarter):
    seeds = range(quarter * ROUNDS // 4, (quarter + 1) * ROUNDS // 4)
    valid = survivors(reads_back, (mutant(seed, MODULES[seed % len(MODULES)], ANY_DAMAGE) for seed in seeds))
    assert len(seeds) / 20 < valid < len(seeds) / 2


@pytest.fixture
def compiles(tmp_path, capfd):
    """Whether `workbench opt` succeeds. It prints a valid module, or else an error that has a place."""

    def check(text, pipeline=None):
        if not text.strip() or (module := parsed(text)) is None:  # An empty file is refused, but has no line.
            return False
        (source := tmp_path / "in.mlir").write_text(text)
        status = main(["opt", f"-pass-pipeline={pipeline or ','.join(default_pipeline(module))}", str(source)])
        printed, reported = capfd.readouterr()
        if status:
            assert ": error: " in reported and " crashed at " not in reported, reported
        else:
            parse(printed)
        return not status

    return check


@pytest.mark.parametrize("text", [STEP, CONTROL_FLOW], ids=["annotated", "placed by policy"])
def test_the_pipeline_refuses_a_module_or_compiles_it(text, compiles):
    assert survivors(compiles, (mutant(seed, text, SUBTLE_DAMAGE) for seed in range(ROUNDS // 30)))


@pytest.mark.parametrize("name", all_passes())
def test_a_pass_refuses_a_variant_of_its_example_or_transforms_it(name, compiles):
    before = all_passes()[name].example().before
    variants = (mutant(seed, before, SUBTLE_DAMAGE) for seed in range(ROUNDS // 100))
    assert survivors(lambda text: compiles(text, name), [before, *variants])


@pytest.mark.parametrize(
    ("pipeline", "type_", "ops"),
    [
        (
            "workbench-place-by-policy,workbench-flatten-program",
            "tensor<f32>",
            '%0:2 = "tf.PartitionedCall"(%x) {f = @same} : (!t) -> (!t, !t)',
        ),
        ("cse", "() -> ()", '%0 = "tf.Neg"(%x) : (!t) -> !t'),
        (
            "tf-tensor-list-ops-decomposition",
            "tensor<1000000000000x2xf32>",
            '%0 = "tf.TensorListFromTensor"(%x, %n) : (!t, tensor<1xi32>) -> tensor<!tf_type.variant>',
        ),
    ],
    ids=["a call with too many results", "a function as a tensor", "a list longer than 32 bits count"],
)
def test_damage_that_only_a_long_run_finds_is_refused(pipeline, type_, ops):
    text = f"""!t = {type_}
    func.func private @same(%x: !t) -> !t {{ return %x : !t }}
    func.func @main(%x: !t, %n: tensor<1xi32>) {{
      {ops}
      "other.use"(%0#0) : ({"tensor<!tf_type.variant>" if "List" in ops else "!t"}) -> ()
      return
    }}"""
    with pytest.raises(WorkbenchError, match=r"results of what it runs|must be a tensor|have 32 bits"):
        transformed(text, pipeline)


def test_an_attribute_type_that_the_custom_syntax_would_lose_is_refused():
    text = parse(V1_LOOP).text(generic=True).replace("num_outs = 3 : i64", "num_outs = 3 : i32")
    with pytest.raises(WorkbenchError, match="needs an i64 for attribute 'num_outs'"):
        parse(text)


def test_a_number_in_custom_syntax_must_fit_its_attribute():
    with pytest.raises(WorkbenchError, match=r"-:5:\d+: error: 9{30} does not fit in i64"):
        parse(V1_LOOP.replace("parallel_iterations 4", "parallel_iterations " + "9" * 30))


def test_a_replicate_whose_results_are_more_refined_than_its_body_reads_back():
    assert reads_back("""func.func @main(%x: tensor<*xf32>) -> tensor<2xf32> {
      %0:2 = "tf_device.replicate"() <{n = 2 : i32, operandSegmentSizes = array<i32: 0, 0>}> ({
        tf_device.return %x : tensor<*xf32>
      }) : () -> (tensor<2xf32>, tensor<2xf32>)
      return %0#1 : tensor<2xf32>
    }""")


def test_a_crash_is_one_line_that_names_the_pass(tmp_path, capfd, monkeypatch):
    def crash(self, module):
        for op in module.walk("tf.Sub"):
            raise ValueError(f"two\nlines, {len(op.operands)} operands")

    monkeypatch.setattr(all_passes()["cse"], "apply", crash)
    (source := tmp_path / "in.mlir").write_text(STEP)
    assert main(["opt", "-cse", str(source)]) == 1
    expected = "model.py:7:1: error: the pass cse crashed at a 'tf.Sub' op: ValueError: two lines, 2 operands\n"
    assert capfd.readouterr() == ("", expected)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("tf-tensor-array-ops-decomposition", "dtype = i32", "dtype = tensor<2xi32>", "cannot hold in a buffer"),
        ("tf-tpu-variable-runtime-reformatting", "variable_indices = [0]", 'variable_indices = "0"', "wrong kind"),
        ("tf-embedding-pipelining", "num_replicas = 1", "num_replicas = 23456703", "between 1 and"),
        (
            "tf-extract-tpu-copy-with-dynamic-shape-op",
            "return %copy :",
            "return %copy, %copy : tensor<8xi32>,",
            "a result for each value",
        ),
        (
            "tf-decompose-reduce-dataset",
            "(tensor<!tf_type.variant>, tensor<f32>) -> tensor<f32>",
            "(tensor<f32>) -> tensor<f32>",
            "initial values",
        ),
    ],
)
def test_a_damaged_example_that_only_a_long_run_finds_is_refused(name, old, new, message):
    before = all_passes()[name].example().before
    assert old in before
    with pytest.raises(WorkbenchError, match=message):
        transformed(before.replace(old, new, 1).replace("(%data, %zero)", "(%zero)"), name)


def test_argument_attributes_that_are_all_empty_read_back():
    assert reads_back('"func.func"() <{arg_attrs = [{}], function_type = (i1) -> (), sym_name = "f"}> ({}) : () -> ()')
