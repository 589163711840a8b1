from dataclasses import dataclass

from workbench.dialects.tf.replication import CLUSTER_NAME, METADATA
from workbench.ir import Builder, Module, erase_all
from workbench.passes import ModulePass, register_pass
from workbench.passes.embeddings.schedule import Schedule, call
from workbench.passes.embeddings.step_parts import STATUS, Phase, Step


@register_pass("tf-embedding-sequencing")
@dataclass(frozen=True)
class SequenceEmbeddings(ModulePass):
    """Split the body of a loop with embeddings into four functions, which it calls in turn.

    They hold the host's ops, the embeddings' forward pass, the TensorCore's ops and the backward pass. Each of the
    last three is a cluster of its own. This takes the loops that `tf-embedding-pipelining` has left.

    Before:
    """

    def run(self, module: Module) -> None:
        if (step := Step.find(module)) is None:
            return
        step.require_one(METADATA)
        step.require_one(STATUS)
        parts, body = step.divide(), step.function.body
        originals, cluster = body.ops_without_terminator, step.header[0].require(CLUSTER_NAME, str)
        schedule = Schedule(step, parts, {(0, argument): argument for argument in body.arguments})
        builder = Builder.before(body.terminator, step.loop)
        for phase in Phase:
            name, tasks = f"_func_{phase.name.lower()}", [(phase, 0)]
            schedule.record(tasks, call(builder, *schedule.outline(name, tasks, cluster + name)))
        body.terminator.operands = [schedule.get(0, value) for value in body.terminator.operands]
        erase_all(originals, "it moved to the function of its phase")
