"""Write docs/api.md from the signatures and docstrings of what users call."""

import inspect
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

import workbench
from workbench.runtime import Result

OUTPUT = Path(__file__).parents[1] / "docs" / "api.md"
CLASSES = {"trace": workbench.Trace, "stage": workbench.Stage, "result": Result}
"""By the name that the reference gives an instance."""

INTRODUCTION = """# API reference

`make docs` writes this page from the docstrings. `wb` is the package `workbench`.
[Debugging](debugging.md) says how to name a stage or an op, and what the answers hold.
"""


def parameters(function: Callable[..., object]) -> str:
    """Return the parameter list, without `self` and without annotations."""
    declared = inspect.signature(function).parameters.values()
    return str(inspect.Signature([own.replace(annotation=own.empty) for own in declared if own.name != "self"]))


def markdown(docstring: str) -> str:
    """Return `docstring` with its `name: meaning` lines as a list."""
    return re.sub(r"^([a-z_]+(?:, [a-z_]+)*): ", r"- `\1`: ", docstring, flags=re.MULTILINE)


def entry(name: str, member: object) -> str:
    call = parameters(member) if inspect.isfunction(member) else ""
    return (
        f"### `{name}`\n\n" + f"```python\n{name}{call}\n```\n\n" * bool(call) + markdown(inspect.getdoc(member) or "")
    )


def members(kind: type) -> Iterator[tuple[str, object]]:
    """Yield the public methods and properties that have a docstring, inherited ones last."""
    for name in dict.fromkeys(name for base in kind.__mro__ for name in vars(base) if not name.startswith("_")):
        member = inspect.getattr_static(kind, name)
        if (inspect.isfunction(member) or isinstance(member, property | cached_property)) and member.__doc__:
            yield name, member


def reference() -> str:
    exported = {name: getattr(workbench, name) for name in workbench.__all__}
    parts = [INTRODUCTION, "## Functions"]
    parts += [entry(f"wb.{name}", member) for name, member in exported.items() if inspect.isfunction(member)]
    for instance, kind in CLASSES.items():
        parts += [f"## {kind.__name__}", markdown(inspect.getdoc(kind) or "")]
        parts += [entry(f"{instance}.{name}", member) for name, member in members(kind)]
    return "\n\n".join(part.strip() for part in parts) + "\n"


if __name__ == "__main__":
    OUTPUT.write_text(reference())
