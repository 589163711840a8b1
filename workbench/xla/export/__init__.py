"""Our own exporter from StableHLO to XLA's `HloProto`. Importing a family of rules enters them in the table."""

from workbench.xla.export import (  # noqa: F401
    communication,
    custom_calls,
    elementwise,
    expansions,
    indexing,
    linear_algebra,
    regions,
    shardy,
)
from workbench.xla.export.modules import Export, export_hlo, to_hlo

__all__ = ["Export", "export_hlo", "to_hlo"]
