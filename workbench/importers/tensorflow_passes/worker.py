"""The child process's side: it keeps one module in TensorFlow's memory, and runs passes on it.

The module is not read again between passes. That would reorder the uses of its values, which some passes depend on.
"""

from typing import NamedTuple

from workbench.importers.tensorflow_passes import abi


class Outcome(NamedTuple):
    has_succeeded: bool
    printed: abi.Printed | None
    """None if it is just as before."""
    diagnostics: str


class _Kept:
    session: abi.Session | None = None
    printed: abi.Printed | None = None


def load(text: str) -> list[int] | str:
    """Keep the module that `text` spells, and return its ops' addresses; or else why TensorFlow refuses it."""
    if _Kept.session:
        _Kept.session.close()
    _Kept.session = session = abi.Session(text)
    _Kept.printed = session.printed() if session.module else None
    return _Kept.printed.addresses if _Kept.printed else session.diagnostics


def run(spec: abi.PassSpec) -> Outcome:
    """Run a pass on the module that is kept."""
    assert _Kept.session
    has_succeeded, before = _Kept.session.run(spec), _Kept.printed
    _Kept.printed = _Kept.session.printed()
    return Outcome(has_succeeded, None if _Kept.printed == before else _Kept.printed, _Kept.session.diagnostics)


def steps(name: str, options: str) -> list[tuple[abi.PassSpec, str]]:
    """Return each pass of `name`, with the fewest options that ask for the same pass again."""
    return [(spec, _own_options(spec)) for spec in abi.passes_of(name, options)]


def _own_options(spec: abi.PassSpec) -> str:
    defaults = {option for plain in abi.passes_of(spec.name) for option in plain.options.split()}
    return " ".join(option for option in spec.options.split() if option not in defaults)
