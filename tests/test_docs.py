"""The page of tasks prints what it shows, and the API reference says what the docstrings say."""

import doctest
from pathlib import Path

import pytest

import workbench as wb
from scripts import generate_api_reference

TASKS = Path(__file__).parents[1] / "docs" / "tasks.md"


def test_the_tasks_print_what_the_page_shows():
    pytest.importorskip("tensorflow")
    # AutoGraph finds a function's source only if its module has a loader, which a worker's `__main__` lacks.
    outcome = doctest.testfile(
        str(TASKS),
        module_relative=False,
        extraglobs={"__name__": __name__},
        optionflags=doctest.ELLIPSIS,
        verbose=False,
    )
    assert outcome.attempted > 0
    assert outcome.failed == 0


def test_the_api_reference_is_current():
    written = generate_api_reference.OUTPUT.read_text()
    assert written == generate_api_reference.reference(), "run scripts/generate_api_reference.py"


def test_the_api_reference_has_every_method_of_a_trace():
    text = generate_api_reference.reference()
    missing = [name for name in vars(wb.Trace) if not name.startswith("_") and f"`trace.{name}`" not in text]
    assert missing == [], "give these a docstring"
