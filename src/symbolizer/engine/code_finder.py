"""What the unwinder may follow at an address, by the rules of `engine`."""

from collections.abc import Callable

from symbolizer.engine.layers import Layers
from symbolizer.model.locations import Mark
from symbolizer.model.status import Status
from symbolizer.modules.modules import OpenModule
from symbolizer.native.unwinder import GENERATED, MISSING, NO_CODE, UNMAPPED_CODE, Code
from symbolizer.runtimes.jit_table import JitNames
from symbolizer.unwind.driver import CodeFinder
from symbolizer.unwind.generated import generated_code
from symbolizer.unwind.rules import code_in


def code_finder(
    layers: Layers, module_of: Callable[[int], OpenModule], *, is_complete: bool
) -> CodeFinder:
    """`is_complete` says that the layers have every mapping, as a recording's do."""
    unmapped = NO_CODE if is_complete else UNMAPPED_CODE

    def code_of(region: int, announced: int, jit: int) -> Code:
        if announced:
            return GENERATED
        module, (_, mapping, marks) = module_of(region), layers.regions.items[region]
        if jit and (module.binary is None or Mark.MOVED_TEXT in marks):
            return _jit_code(layers.jit_names.entry_of(jit), jit)
        if module.binary is None:
            without_file = {Status.UNMAPPED: unmapped, Status.NO_JIT_MAP: GENERATED}
            return without_file.get(module.record.unnamed, MISSING)
        return code_in(module.binary, mapping, module.pieces(mapping))

    return CodeFinder((layers.mappings, layers.announced, layers.jit), code_of)


def _jit_code(entry: JitNames, value: int) -> Code:
    if entry.rules is None or entry.functions is None:
        return GENERATED
    return generated_code(entry.rules, entry.functions.item(value - entry.base))
