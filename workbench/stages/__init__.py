"""A compilation and its stages, with diffs and lineage between them."""

from workbench.stages.compilation import Compilation, StageKey
from workbench.stages.diff import Diff
from workbench.stages.failure import PassError
from workbench.stages.hlo import HloStage
from workbench.stages.stage import Source, Stage

__all__ = ["Compilation", "Diff", "HloStage", "PassError", "Source", "Stage", "StageKey"]
