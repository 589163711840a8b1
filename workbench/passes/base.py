"""What a pass is, and how one is run."""

import inspect
import re
import textwrap
from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from workbench.ir import Function, Journal, Module, collector_paused, verify
from workbench.ir.reclaiming import reclaiming_erased_ops

WORKBENCH = "workbench"


class Example(NamedTuple):
    before: str
    after: str

    @property
    def options(self) -> str:
        """What the pass is given, which a first line `// options: ...` of `before` says."""
        found = re.match(r"// options: (.*)", self.before)
        return found[1] if found else ""


class Pass(ABC):
    """A transformation of a module. One with options is a frozen dataclass whose fields they are.

    Its docstring is a summary line, more if needed, then indented `Before:` and `After:` blocks of IR,
    which are run as a test and shown to users.
    """

    name: ClassVar[str]
    compiler: ClassVar[str] = WORKBENCH
    """Whose implementation it is."""
    verbatim_options = ""
    """For another compiler's pass, the options that it hands on unread."""

    def __init_subclass__(cls) -> None:
        # A pass from a notebook cell need not be registered, nor called anything but its class's name.
        if "name" not in vars(cls):
            cls.name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "-", cls.__name__).lower()

    def __eq__(self, other: object) -> bool:
        """Passes of one class that hold nothing are equal, so that a trace can keep the stage that one has made."""
        return self is other or (type(other) is type(self) and not vars(self) and not vars(other))

    def __hash__(self) -> int:
        return hash(type(self))

    def __repr__(self) -> str:
        return f"{type(self).__qualname__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    @abstractmethod
    def apply(self, module: Module) -> None:
        """Change `module` in place, or raise a `WorkbenchError`."""

    @classmethod
    def description(cls) -> str:
        return inspect.cleandoc(cls.__doc__ or "").partition("\nBefore:")[0].strip()

    @classmethod
    def summary(cls) -> str:
        return " ".join(cls.description().partition("\n\n")[0].split())

    @classmethod
    def example(cls) -> Example | None:
        found = re.search(r"^Before:\n(.*)^After:\n(.*)", inspect.cleandoc(cls.__doc__ or ""), re.M | re.S)
        return Example(*(textwrap.dedent(block).strip() + "\n" for block in found.groups())) if found else None


class ModulePass(Pass):
    @abstractmethod
    def run(self, module: Module) -> None: ...

    def apply(self, module: Module) -> None:
        self.run(module)


class FunctionPass(Pass):
    """Runs on each function that has a body."""

    @abstractmethod
    def run(self, function: Function) -> None: ...

    def apply(self, module: Module) -> None:
        for function in module.functions:
            self.run(function)


def run_pass(pass_: Pass, module: Module, journal: Journal | None = None) -> Journal:
    """Apply `pass_`, verify what it leaves, and return the journal of what it did."""
    journal = journal or Journal()
    with collector_paused(), reclaiming_erased_ops(), journal.recording():
        pass_.apply(module)
        verify(module)
    return journal
