import random

import pytest

import workbench as wb
from workbench.dialects import hlo
from workbench.ir import WorkbenchError, source_position
from workbench.stages.hlo import hlo_stages
from workbench.stages.lineage import ancestors, descendants
from workbench.xla.hlo.reading import Series, Text
from workbench.xla.hlo.syntax import parse_text

# In the manner of a TPU's dump: tiles, memory spaces, asynchronous copies and a window on a matrix product.
TILED = r"""HloModule jit_layer, is_scheduled=true, entry_computation_layout={(f32[8,256]{1,0:T(8,128)})->f32[256,8]{0,1:T(8,128)}}

FileNames
1 "model.py"
2 "/lib/site-packages/flax/linear.py"

FunctionNames
1 "layer"

FileLocations
1 {file_name_id=1 function_name_id=1 line=12 end_line=12 column=4 end_column=9}
2 {file_name_id=2 function_name_id=1 line=300 end_line=300 column=1 end_column=2}

StackFrames
1 {file_location_id=1 parent_frame_id=1}
2 {file_location_id=2 parent_frame_id=2}

%fused_computation (param_0.1: f32[8,256]) -> f32[8,256] {
  %param_0.1 = f32[8,256]{1,0:T(8,128)S(1)} parameter(0)
  ROOT %tanh.2 = f32[8,256]{1,0:T(8,128)} tanh(%param_0.1), metadata={op_name="jit(layer)/t\303\244nh, \"}" stack_frame_id=2}
}

ENTRY %main.4 (x.1: f32[8,256]) -> f32[256,8] {
  %x.1 = f32[8,256]{1,0:T(8,128)} parameter(0), metadata={op_name="x"}
  %copy-start = (f32[8,256]{1,0:T(8,128)S(1)}, f32[8,256]{1,0:T(8,128)}, u32[]{:S(2)}) copy-start(%x.1)
  %copy-done = f32[8,256]{1,0:T(8,128)S(1)} copy-done(%copy-start)
  %tanh_fusion = f32[8,256]{1,0:T(8,128)} fusion(%copy-done), kind=kLoop, calls=%fused_computation, backend_config={"window_config":{"bounds":["1","2"]},"note":"a, b}"}
  ROOT %bitcast.3 = f32[256,8]{0,1:T(8,128)} bitcast(%tanh_fusion)
}
"""

BY_HAND = """// As XLA's tests are written.
HloModule m
sum { a = f32[] parameter(0)
      b = f32[] parameter(1)
      ROOT c = f32[] add(f32[] a, f32[] b) }
ENTRY main {
  p = (f32[2, <=3], /*index=1*/ (pred[], token[])) parameter(0)
  x = f32[2,<=3] get-tuple-element(p), index=0  // the data
  zero = f32[] constant(0)
  ROOT r = f32[2] reduce(x, zero),
      dimensions={1},
      to_apply=sum
  unused = f8e4m3fn[] constant(1)
}"""


def entry(*lines, before=""):
    return before + "\nENTRY main {\n" + "\n".join(lines) + "\n}"


def stages(*texts):
    return hlo_stages([str(number) for number in range(len(texts))], Series([Text(text) for text in texts]), None)


def by_name(stage):
    return {hlo.instruction_name(op): op for op in stage.record.walk()}


def named(ops):
    return sorted(filter(None, map(hlo.instruction_name, ops.values())))


def test_lines_that_differ_only_in_names_are_read_as_any_others():
    text = """ENTRY %main {
      %a = f32[] constant(1), metadata={op_name="a"}
      %b = f32[] constant(2), metadata={op_name="b, metadata={}"}
      %c = f32[] constant(2)
      %d = f32[] add(%a, %b), metadata={op_name="d"}, sharding={replicated}
      %e = f32[] add(%b, %c), metadata={op_name="e"}, sharding={replicated}
      %f = f32[] add(%d, %e), metadata={op_name="f"}
      %g = f32[] add(%e, %f)
        , sharding={replicated}
      ROOT %h = f32[] add(%g, %g), metadata={op_name="h"}
    }"""
    usual, spaced = (parse_text(one, "f").computations["main"] for one in (text, text.replace(" = ", "  = ")))
    assert usual == spaced and len(usual.instructions) == 8


def test_a_fusion_is_a_region_and_layouts_are_in_types():
    module = wb.parse(TILED)
    [fusion] = module.walk("hlo.fusion")
    assert [op.name for op in fusion.body.ops] == ["hlo.tanh", "hlo.return"]
    assert [function.symbol for function in module.functions] == ["main"]
    assert fusion["backend_config"] == '{"window_config":{"bounds":["1","2"]},"note":"a, b}"}'
    assert hlo.spell_shape(fusion.operand_types[0]) == "f32[8,256]{1,0:T(8,128)S(1)}"
    assert str(module.entry().signature.inputs[0]) == "tensor<8x256xf32>"


def test_a_fusion_is_at_the_users_line_of_what_it_holds():
    trace = wb.trace(wb.parse(TILED), [])
    assert source_position(next(trace.first.record.walk("hlo.fusion")).location)[:2] == ("model.py", 12)
    assert 'hlo.tanh %tanh.2 "jit(layer)/tänh, "}" at model.py:12' in repr(trace.history("tanh.2"))


def test_text_by_hand_may_have_comments_and_span_lines():
    main = wb.parse(BY_HAND).entry()
    assert len(main.arguments) == 3
    reduce = main.returned[0].op
    assert (hlo.instruction_name(reduce), reduce["dimensions"], reduce["to_apply"].name) == ("r", "{1}", "sum")
    assert [hlo.spell_shape(op.result.type, layouts=False) for op in main.body.ops_without_terminator] == [
        "(f32[2,<=3], (pred[], token[]))",
        "f32[2,<=3]",
        "f32[]",
        "f32[2]",
        "f8e4m3fn[]",
    ]


@pytest.mark.parametrize("text", [TILED, BY_HAND], ids=["tiled", "by hand"])
def test_the_dialect_prints_as_mlir_that_reads_back(text):
    module = wb.parse(text)
    again = wb.parse(module.text(locations=True))
    assert str(again) == str(module) and hlo.is_hlo(again)
    assert [op.result_types for op in again.walk()] == [op.result_types for op in module.walk()]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (entry("a = f32[] negate(b)"), "3:1: error: no instruction 'b' is defined before a"),
        (entry("a = f32[] call(), to_apply=f"), "3:1: error: no computation f"),
        (entry("a = f32[] parameter(1)"), "needs 1 parameters, numbered from 0"),
        (entry("a = f32[] constant(1)", "a = f32[] constant(1)"), "4:1: error: the instruction a is defined twice"),
        (entry("a = float[] constant(1)"), "3:5: error: expected a shape"),
        (entry("a = " + "(" * 500), "tuples nest"),
        (entry(), "is empty"),
        ("HloModule m\n", "has no computation"),
        (TILED[:-10], "cut short"),
    ],
)
def test_bad_text_is_an_error_at_its_place(text, message):
    with pytest.raises(WorkbenchError, match=message):
        wb.parse(text)


@pytest.mark.filterwarnings("ignore:invalid escape sequence")
def test_damaged_text_reads_or_is_refused():
    chance, outcomes = random.Random(0), set()
    for _ in range(400):
        text = chance.choice([TILED, BY_HAND])
        at = chance.randrange(len(text))
        try:
            module = wb.parse(text[:at] + chance.choice(["", *'{}()[],"=%\n9']) + text[at + chance.randrange(6) :])
        except WorkbenchError:
            outcomes.add("refused")
        else:
            outcomes.add(str(wb.parse(module.text(locations=True))) == str(module))
    assert outcomes == {"refused", True}


X = "x = f32[4] parameter(0)"


def test_a_renamed_instruction_is_no_change():
    _, after = stages(entry(X, "a.1 = f32[4] negate(x)"), entry(X, "a.7 = f32[4] negate(x)"))
    assert not after.diff and "a.7" in by_name(after)


def test_fusing_moves_an_instruction_and_copies_one_with_two_users():
    def fused(number, opcode):
        return (
            f"f{number} {{\n p{number} = f32[4] parameter(0)\n e.{number} = f32[4] exponential(p{number})\n"
            f" {opcode}.{number} = f32[4] {opcode}(e.{number})\n}}\n"
        )

    root = "t = (f32[4], f32[4]) tuple(s, c)"
    before, after = stages(
        entry(X, "e = f32[4] exponential(x)", "s = f32[4] sine(e)", "c = f32[4] cosine(e)", root),
        entry(
            X,
            "s = f32[4] fusion(x), kind=kLoop, calls=f1",
            "c = f32[4] fusion(x), kind=kLoop, calls=f2",
            root,
            before=fused(1, "sine") + fused(2, "cosine"),
        ),
    )
    old, new = by_name(before), by_name(after)
    assert (named(after.diff.moved), named(after.diff.added)) == (["cosine.2", "e.1", "sine.1"], ["c", "e.2", "s"])
    assert not after.diff.removed
    assert {new["e.1"].id, new["e.2"].id} <= set(descendants(old["e"].id, [after]))
    assert set(ancestors(new["c"].id, after)) == {new["c"].id, old["e"].id, old["c"].id}


def test_what_takes_an_instructions_uses_replaces_it():
    start = [X, "two = f32[4] constant({2,2,2,2})"]
    before, after = stages(
        entry(*start, "d = f32[4] divide(x, two)", "n = f32[4] negate(d)"),
        entry(X, "half = f32[4] constant({0.5,0.5,0.5,0.5})", "m = f32[4] multiply(x, half)", "n = f32[4] negate(m)"),
    )
    old, new = by_name(before), by_name(after)
    assert after.journal.replaced_by == {old["d"].id: (new["m"].id,)}
    assert new["m"].origins == new["half"].origins == (old["d"].id,)
    assert new["x"] is old["x"]


def test_an_operand_may_name_a_member_of_a_tuple():
    text = """HloModule m
    ENTRY main {
      %p = (f32[], (s32[], f32[])) parameter(0)
      %a = f32[] subtract(%p#0, %p#1#1)
      ROOT %b = f32[] multiply(%a, %p#0)
    }"""
    assert wb.trace(wb.parse(text)).run(5.0, 0, 2.0).outputs == [15]
    with pytest.raises(WorkbenchError, match="p is no earlier tuple with a member 2"):
        wb.parse(text.replace("#1#1", "#2"))
