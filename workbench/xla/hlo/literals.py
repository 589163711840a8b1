"""Big constants in HLO. A proto or a text leaves their elements out, and gets them back only on request."""

import re
from collections.abc import Iterator, Mapping

from workbench.dialects.hlo import ELIDED
from workbench.ir import Dense
from workbench.ir.attributes import DeferredString
from workbench.protos import HloProto
from workbench.xla.hlo.protos import hlo_text
from workbench.xla.hlo.shapes import fill_literal, shape_proto

_LEFT_OUT = re.compile(rf"^( *(?:ROOT )?%?(\S+) = \S+ constant\(){re.escape(ELIDED)}", re.MULTILINE)


class Literal(DeferredString):
    """The elements of a big constant as XLA spells them."""

    def __init__(self, constant: Dense) -> None:
        super().__init__(constant.key)
        self._constant = constant

    def pieces(self) -> Iterator[str]:
        proto, shape = HloProto(), shape_proto(self._constant.type)
        module = proto.hlo_module
        module.name, module.entry_computation_id = "literal", 1
        computation = module.computations.add(name="main", id=1, root_id=2)
        fill_literal(
            computation.instructions.add(name="value", opcode="constant", id=2, shape=shape).literal,
            self._constant.array,
        )
        for signature in module.host_program_shape, computation.program_shape:
            signature.result.CopyFrom(shape)
        text = hlo_text(proto)
        yield text[text.index(" constant(") + len(" constant(") : text.rindex(")")]


def with_literals(text: str, literals: Mapping[str, DeferredString]) -> str:
    """Return HLO `text` with the elements of the constants that it leaves out. `literals` are by instruction name."""
    return _LEFT_OUT.sub(lambda found: f"{found[1]}{literals[found[2]]}", text) if literals else text
