"""What the unwinder may follow at an address, by the rules of `engine`."""

from collections.abc import Callable

from symbolizer.engine.engine import generated_code_at, shows_binary
from symbolizer.engine.layers import Layers
from symbolizer.model.status import Status
from symbolizer.modules.modules import OpenModule
from symbolizer.native.unwinder import GENERATED, MISSING, NO_CODE, UNMAPPED_CODE, Code
from symbolizer.unwind.driver import CodeFinder
from symbolizer.unwind.generated import generated_code
from symbolizer.unwind.rules import code_in


def code_finder(
    layers: Layers, module_of: Callable[[int], OpenModule], *, is_complete: bool
) -> CodeFinder:
    """`is_complete` says that the layers have every mapping, as a recording's do."""
    unmapped = NO_CODE if is_complete else UNMAPPED_CODE

    def code_of(region_number: int, announced: int, jit: int) -> Code:
        region, module = layers.mappings.table.items[region_number], module_of(region_number)
        if code := generated_code_at(
            layers, announced, jit, is_binary=shows_binary(region, module)
        ):
            if code.rules is None or code.functions is None:
                return GENERATED
            return generated_code(code.rules, code.functions.item(jit - code.base))
        if module.binary is None:
            without_file = {Status.UNMAPPED: unmapped, Status.NO_JIT_MAP: GENERATED}
            return without_file.get(module.record.unnamed, MISSING)
        return code_in(module.binary, region.mapping, module.pieces(region.mapping))

    asked = layers.mappings, layers.announced, layers.jit
    return CodeFinder([layer.timeline() for layer in asked], code_of)
