"""docs/passes.md says what the passes say."""

import re

from scripts import generate_pass_reference


def test_the_pass_reference_is_current():
    written = generate_pass_reference.OUTPUT.read_text()
    assert written == generate_pass_reference.reference(), "run scripts/generate_pass_reference.py"


def test_every_link_to_a_pass_has_its_section():
    text = generate_pass_reference.reference()
    linked = set(re.findall(r"\]\(#([\w-]+)\)", text))
    assert "tf-tpu-rewrite" in linked
    assert linked <= set(re.findall(r"^### (.*)", text, re.M))
