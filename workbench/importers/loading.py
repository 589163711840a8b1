"""Choosing the importer for whatever a user holds."""

import os
from typing import Any

from workbench.files import decode, read_bytes
from workbench.importers.text import parse
from workbench.ir import Module
from workbench.stages import Stage


def load_program(source: Any, *examples: Any, **keyword_examples: Any) -> Module | list[Stage]:
    """A module, or for dumps the stages that they hold."""
    return parse(decode(read_bytes(source)), os.fspath(source))
