"""What XLA made of a program."""

from dataclasses import dataclass

from workbench.wording import spell_bytes
from workbench.xla.marks import marks_in
from workbench.xla.targets.schedule import Schedule

_SHOWN_BUFFERS = 5


@dataclass(frozen=True)
class Memory:
    """Bytes of main memory on each device."""

    arguments: int
    outputs: int
    """Not counting those that reuse an argument's memory."""
    temporaries: int
    code: int
    capacity: int | None
    """What a TPU chip has for programs; None for other devices."""

    @property
    def total(self) -> int:
        return self.arguments + self.outputs + self.temporaries + self.code

    def __str__(self) -> str:
        parts = ", ".join(
            f"{name} {spell_bytes(getattr(self, name))}" for name in ("arguments", "outputs", "temporaries", "code")
        )
        share = f" of {spell_bytes(self.capacity)} ({self.total / self.capacity:.1%})" if self.capacity else ""
        return f"{spell_bytes(self.total)}{share}: {parts}"


@dataclass(frozen=True)
class Buffer:
    size: int
    """In bytes, with the padding that a TPU's tiles add."""
    shape: str
    instruction: str
    op_ids: tuple[int, ...]
    origin: str
    """The names and source lines of those ops, in words."""

    def __str__(self) -> str:
        return f"{spell_bytes(self.size):>10}  {self.shape}  %{self.instruction}  {self.origin}".rstrip()


@dataclass(frozen=True, repr=False)
class TargetCompilation:
    target: str
    chip: str
    replicas: int
    cores: int
    hlo: str
    """The optimized HLO; after a failure to fit, as far as the compiler got."""
    passes: tuple[tuple[str, str], ...]
    """The name of each of XLA's passes that changed the program, and the HLO after it. The first is the input."""
    op_ids: dict[str, tuple[int, ...]]
    """For an instruction of `hlo`, the ops of the module that it computes."""
    fusions: dict[str, tuple[int, ...]]
    """The same, for just the fusions that are not inside another."""
    memory: Memory | None
    """None if the compiler gave up before it assigned memory."""
    largest_buffers: tuple[Buffer, ...]
    schedule: Schedule
    flops: float | None
    """For each device, with a loop's body counted once. None if the program does not fit."""
    verdict: str = ""
    """The compiler's own words, if the program does not fit."""
    marked_ops: tuple[int, ...] = ()
    """For each number that ends an `op_name`, the id of that op of the module."""

    def mentioned_in(self, op_name: str) -> list[int]:
        """Return the ids of the module's ops that an instruction's `op_name` stands for, the outermost call first."""
        return [self.marked_ops[number] for number in marks_in(op_name) if number < len(self.marked_ops)]

    @property
    def fits(self) -> bool:
        return not self.verdict

    def __repr__(self) -> str:
        lines = [f"{self.target} ({self.chip}), replicas: {self.replicas}, cores per replica: {self.cores}"]
        if self.memory:
            lines.append(f"memory per device: {self.memory}")
        if self.flops is not None:
            lines.append(f"FLOPs per device: {self.flops:,.0f}")
        if not self.fits:
            lines.append(f"does not fit: {self.verdict}")
        if not self.fits and self.largest_buffers:
            lines += ["largest buffers:", *map(str, self.largest_buffers[:_SHOWN_BUFFERS])]
        return "\n".join(lines)
