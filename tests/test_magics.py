"""`%%mlir`."""

import pytest
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from tests.small_programs import chain
from workbench.magics import MlirMagics


@pytest.fixture
def shell(tmp_path):
    made = InteractiveShell(config=Config(HistoryManager={"enabled": False}), ipython_dir=str(tmp_path))
    made.register_magics(MlirMagics)
    return made


@pytest.mark.parametrize(
    "pipeline", ["cse,canonicalize", "cse, canonicalize", "cse ,canonicalize", "'cse, canonicalize'"]
)
def test_spaces_around_a_comma_do_not_end_the_pipeline(shell, pipeline):
    trace = shell.run_cell_magic("mlir", f"--trace --pipeline {pipeline}", chain(2))
    assert [stage.name for stage in trace] == ["input", "cse", "canonicalize"]
    shell.run_cell_magic("mlir", f"--trace --pipeline {pipeline} kept", chain(2))
    assert len(shell.user_ns["kept"]) == 3


@pytest.mark.parametrize(
    ("line", "complaint"),
    [("--pipeline cse canonicalize", "is a pass"), ("tf-nothing", "cannot be the name"), ("for", "cannot be the name")],
)
def test_what_cannot_be_meant_as_a_variable_is_refused(shell, line, complaint):
    with pytest.raises(UsageError, match=complaint):
        shell.run_cell_magic("mlir", line, chain(2))


@pytest.mark.parametrize(("above", "below"), [(0, 0), (2, 0), (0, 2), (1, 1)])
def test_an_error_has_the_line_number_that_the_editor_shows(shell, above, below):
    cell = "\n" * above + "%%mlir\n" + "\n" * below + "func.func @main() {\n  return %nothing : i32\n}"
    assert f"<cell>:{above + below + 3}:" in str(shell.run_cell(cell).error_in_exec)
