"""What the runtime adds to a program, and the state that it passes beside the program's own arguments."""

from collections.abc import Hashable, Sequence

from workbench.ir import Dictionary, Module, restore
from workbench.ir.inlining import erase_unused_functions
from workbench.ops.context import Context
from workbench.ops.tf.sharding import SHARDING
from workbench.passes.legalization.precision import apply_precision, precision_changes
from workbench.runtime.divergence import find_forks, has_conditional_collectives
from workbench.runtime.rules import Values
from workbench.runtime.streams import DeviceStreams, has_streams
from workbench.runtime.votes import NO_DISAGREEMENT, Votes


class Instrumented:
    """A StableHLO program as XLA gets it: with votes before forks, random streams, and the precision asked for.

    `module` is the original if it needs none of these, and otherwise a copy.
    """

    def __init__(self, module: Module, replicas: int, cores: int) -> None:
        self.module = module
        self._votes: Votes | None = None
        self._streams: DeviceStreams | None = None
        may_fork = replicas > 1 and has_conditional_collectives(module)
        if not (may_fork or has_streams(module) or precision_changes(module)):
            return
        self.module = module = restore(module.snapshot())
        main = module.entry("main")
        erase_unused_functions(main)
        apply_precision(module)
        if may_fork and (forks := find_forks(module, replicas)):
            self._votes = Votes(module, forks)
        if has_streams(module):
            self._streams = DeviceStreams(module)
        if cores > 1 and (added := bool(self._votes) + bool(self._streams)):
            whole = [Dictionary({SHARDING: "{replicated}"})] * added
            main.argument_attributes = [*main.argument_attributes[:-added], *whole]
            main.result_attributes = [*main.result_attributes[:-added], *whole]

    @property
    def has_votes(self) -> bool:
        return self._votes is not None

    def state(self, context: Context, owner: Hashable) -> Values:
        """Return the arguments that follow each device's own. `owner` names the program's random streams."""
        outcome = [NO_DISAGREEMENT] if self._votes else []
        return [*outcome, self._streams.state(context, owner)] if self._streams else outcome

    def settle(self, context: Context, owner: Hashable, state: Values, results: Sequence[Values]) -> Sequence[Values]:
        """Return each device's own results, after a launch with `state`. Raise if the replicas disagreed."""
        if self._votes:
            self._votes.require_agreement([own[-len(state)] for own in results])
        if self._streams:
            self._streams.advance(context, owner, state[-1], [own[-1] for own in results])
        return [own[: -len(state)] for own in results] if state else results
