import pytest

from workbench.xla.targets.dumps import Dump


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {
                "layouts.after_pipeline-start.before_idle": "input",
                "tiling.before_rewriting": "laid out",
                "tiling.after_propagation": "tiled",
                "layouts.after_assign.before_pipeline-end": "tiled",
            },
            [("assign", "laid out"), ("assign", "tiled")],
        ),
        (
            {
                "first.after_pipeline-start.before_idle": "input",
                "copies.after_adding": "copied",
                "second.after_pipeline-start.before_fuse": "copied",
                "second.after_fuse.before_pipeline-end": "fused",
            },
            [("copies", "copied"), ("fuse", "fused")],
        ),
        (
            {"first.after_cse.before_dce": "input", "second.after_pipeline-start.before_fuse": "annotated"},
            [("before-second", "annotated")],
        ),
    ],
    ids=["steps follow an idle pass", "steps of a pass that reports nothing", "a change between pipelines"],
)
def test_a_change_is_named_for_the_pass_that_made_it(tmp_path, files, expected):
    (tmp_path / "module_0000.main.before_optimizations.txt").write_text("input")
    for number, (name, text) in enumerate(files.items()):
        (tmp_path / f"module_0000.main.{number:04}.{name}.txt").write_text(text)
    [dump] = Dump.all_in(tmp_path)
    assert [(name, text.hlo) for name, text in dump.passes()] == [("input", "input"), *expected]
