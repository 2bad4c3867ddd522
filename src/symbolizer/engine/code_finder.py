"""What the unwinder may follow at an address, by the rules of `naming`."""

from symbolizer.engine.layers import Layers
from symbolizer.engine.naming import TargetOf, generated_code_at
from symbolizer.model.status import Status
from symbolizer.native.unwinder import GENERATED, MISSING, NO_CODE, UNMAPPED_CODE, Code, CodeFinder
from symbolizer.unwind.rules import code_in, generated_code


def code_finder(layers: Layers, target_of: TargetOf, *, is_complete: bool) -> CodeFinder:
    """`is_complete` says that the layers have every mapping, as a recording's do."""
    unmapped = NO_CODE if is_complete else UNMAPPED_CODE

    def code_of(region: int, announced: int, jit: int) -> Code:
        target = target_of(region)
        if code := generated_code_at(layers, target, announced, jit):
            if code.rules is None or code.functions is None:
                return GENERATED
            return generated_code(code.rules, code.functions.item(jit - code.base))
        if (binary := target.module.binary) is None:
            without_file = {Status.UNMAPPED: unmapped, Status.NO_JIT_MAP: GENERATED}
            return without_file.get(target.part.unnamed, MISSING)
        return code_in(binary, layers.mappings.table.items[region].mapping, target.pieces)

    asked = layers.mappings, layers.announced, layers.jit
    return CodeFinder([layer.timeline() for layer in asked], code_of)
