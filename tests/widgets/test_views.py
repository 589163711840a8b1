"""What the kernel tells the browser."""

import pytest

import workbench as wb
from tests.small_programs import chain, step_trace
from workbench import examples, protos
from workbench.stages import Stage
from workbench.widgets import devices, graph_plan
from workbench.widgets.session import Session


@pytest.fixture(scope="module")
def trace():
    return step_trace()


def test_a_big_function_opens_on_the_neighbourhood_of_the_selection():
    trace = wb.trace(wb.parse(chain(3000)), [])
    [sub] = trace.first.ops("tf.Sub")
    answer = Session(trace).graph(0, selection=sub.id)
    assert f'id="op{sub.id}"' in answer["svg"] and "around Sub" in answer["remark"]
    assert 10 < answer["svg"].count('class="node') <= graph_plan.MOST_NODES


def test_a_box_closes(trace):
    session, number = Session(trace), trace.index("tf-tpu-cluster-formation")
    [cluster] = trace[number].ops("tf_device.cluster")
    assert "Sub" in session.graph(number)["svg"]
    assert "Sub" not in session.graph(number, toggled=[cluster.id])["svg"]


def test_every_op_of_every_stage_can_be_inspected(trace):
    session = Session(trace)
    for number, stage in enumerate(trace.all_stages):
        if isinstance(stage, Stage) and not stage.is_idle:
            ops = list(stage.record.walk())
            assert [session.inspect(number, op.id)["title"] for op in ops] == [op.name for op in ops]


def test_traits_follow_the_op_and_can_be_observed(trace):
    stepper, seen = trace.widget(), []
    stepper.observe(lambda change: seen.append(change["new"]), "stage")
    stepper.selection = trace.first.ops("tf.Tanh")[0]
    stepper.stage = "xla-legalize-tf"
    assert seen == [trace.index("xla-legalize-tf")]
    assert stepper.selected_op.name == "stablehlo.tanh"
    with pytest.raises(wb.WorkbenchError, match="no stage"):
        stepper.stage = "tf-nothing"


def test_without_a_kernel_a_trace_is_the_same_table_each_time():
    first, second = (step_trace()._repr_mimebundle_()[0] for _ in range(2))
    assert first["text/plain"] == second["text/plain"] and "tf-tpu-rewrite" in first["text/html"]


def test_a_closed_box_with_many_inputs_draws_a_few_and_counts_them():
    count = graph_plan.MOST_NODES * 2
    arguments = ", ".join(f"%a{n}: tensor<f32>" for n in range(count))
    body = "".join(f'%{n} = "tf.Neg"(%a{n}) : (tensor<f32>) -> tensor<f32>\n' for n in range(count))
    text = (
        f'func.func @main({arguments}) {{ "tf_device.cluster"() ({{ {body} tf_device.return }}) : () -> ()\nreturn }}'
    )
    svg = Session(wb.trace(wb.parse(text), [])).graph(0)["svg"]
    assert f"{count + 1} ops" in svg and f"+{count - graph_plan.MOST_INPUTS} inputs" in svg
    assert svg.count("<ellipse") == svg.count('class="edge') == graph_plan.MOST_INPUTS
    more = Session(wb.trace(wb.parse(text), [])).graph(0, expansion=2)
    assert more["is_whole"] and more["svg"].count("<ellipse") == count


def sections(answer):
    return {section["title"]: section["parts"] for section in answer["sections"]}


def test_a_function_is_on_the_device_until_it_is_erased(trace):
    session = Session(trace)
    for name in "tf-device-cluster-outlining", "tf-tpu-rewrite":
        [sub] = trace[name].ops("tf.Sub")
        [placement] = sections(session.inspect(trace.index(name), sub.id))["Placement"]
        assert placement["rows"][0] == ("here on", "device"), name


def test_the_input_is_described_by_its_commonest_ops():
    trace = wb.trace(wb.parse(chain(11)), [])
    [census] = sections(Session(trace).inspect(0))["13 ops"]
    assert [(count, link["text"]) for count, link in census["rows"][:2]] == [("6", "tf.Neg"), ("4", "tf.AddV2")]
    assert census["rows"][0][1]["op"] == trace.first.ops("tf.Neg")[0].id


def test_tensors_that_are_placed_alike_share_a_row():
    rows = list(devices._numbered("argument", [("t", "whole", "")] * 100 + [("t", "split", "")]))
    assert [(row[0], row[2]) for row in rows] == [("arguments 0 to 99", "whole"), ("argument 100", "split")]
    assert len(rows[0][1]["rows"]) == 100


def test_the_first_click_in_a_big_module_does_not_wait_for_the_history():
    def annotate(module):
        module.entry().body.first["note"] = 1

    trace = wb.trace(wb.parse(chain(3000)), []).edit("first", annotate)
    session, op = Session(trace), trace.first.ops("tf.Neg")[0].id
    assert sections(session.inspect(0, op))["History"][0]["kind"] == "text" and "diff" not in vars(trace.last)
    while session.advance():
        pass
    assert [what for _, what in sections(session.inspect(0, op))["History"][0]["rows"]] == [
        "has tf.Neg",
        "changed tf.Neg",
    ]


def test_each_way_to_split_a_tensor_is_drawn_differently():
    shapes = ["4,1,1", "1,4,1", "1,1,4", "2,2,1", "2,1,2", "1,2,2"]
    drawn = [devices._split(protos.decode_sharding(f"{{devices=[{shape}]0,1,2,3}}")) for shape in shapes]
    assert len({tiling["caption"] for tiling in drawn}) == len({str(tiling["tiles"]) for tiling in drawn}) == 6
    assert (drawn[3]["caption"], drawn[3]["width"]) == ("dimension 0 in 2, dimension 1 in 2", 2)
    assert drawn[3]["tiles"][2] == ("[1, 0, 0]", "core 2")


def test_an_op_that_a_pass_made_does_not_borrow_the_name_of_a_node():
    trace = wb.trace(examples.load("dense"))
    session = Session(trace)

    def subtitle(stage, name):
        return session.inspect(trace.index(stage), trace[stage].ops(name)[0].id)["subtitle"]

    assert subtitle("tf-tpu-rewrite", "tf._TPUCompileMlir") == ""
    assert subtitle("xla-legalize-tf", "stablehlo.dot_general") == f"from {subtitle('input', 'tf.MatMul')}" != "from "


def test_a_function_that_both_sides_call_is_on_both():
    call = '"tf.PartitionedCall"(%x) {{f = @f{}}} : (tensor<f32>) -> tensor<f32>'
    text = f"""func.func @main(%x: tensor<f32>) {{ {call.format("")}\n{call.format(', _tpu_replicate = "c"')}\nreturn }}
        func.func private @f(%x: tensor<f32>) -> tensor<f32> {{
          %0 = "tf.Neg"(%x) : (tensor<f32>) -> tensor<f32>
          return %0 : tensor<f32> }}"""
    trace = wb.trace(wb.parse(text), [])
    [placement] = sections(Session(trace).inspect(0, trace.first.ops("tf.Neg")[0].id))["Placement"]
    assert placement["rows"][0] == ("here on", "host and device")


def test_a_page_is_saved_in_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    wb.trace(wb.parse(chain(1)), []).save_html("~/page.html")
    assert (tmp_path / "page.html").read_text().startswith("<!doctype html>")
