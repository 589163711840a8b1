"""Steps that a user puts in a pipeline by hand."""

from dataclasses import dataclass

from workbench.ir import Module, OpRecord, erase_all, restore
from workbench.passes import ModulePass, Pass


@dataclass(frozen=True, eq=False)
class Edit(ModulePass):
    """Continue from IR that was edited by hand."""

    name = "edit"
    record: OpRecord

    def run(self, module: Module) -> None:
        edited = restore(self.record)
        erase_all(module.body.ops)
        module.body.extend(edited.body.ops)
        module.attributes = edited.attributes


@dataclass(frozen=True)
class SwitchedOff(ModulePass):
    """This pass is switched off."""

    name = "switched-off"
    original: Pass

    def run(self, module: Module) -> None:
        """Leave the module alone, but hold the pass's place so that it can be switched on again."""


def stage_name(pass_: Pass) -> str:
    """Return the name of the stage that `pass_` makes. A pass keeps its name while it is switched off."""
    return pass_.original.name if isinstance(pass_, SwitchedOff) else pass_.name
