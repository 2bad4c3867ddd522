"""Where x86 instructions start. iced-x86 decodes them, and is imported on use."""

from enum import IntEnum
from heapq import heappop, heappush

import numpy as np

from symbolizer.columns.arrays import U8
from symbolizer.model.object_file import Processor

BITNESS = {Processor.X86: 32, Processor.X86_64: 64}


class Byte(IntEnum):
    """What a byte of code is to a sample that lies on it."""

    UNKNOWN = 0
    """It may be data, padding, or code that is patched at run time."""
    START = 1
    INSIDE = 2


def classify(code: bytes, bitness: int) -> U8:
    """A `Byte` for each byte of code that starts with an instruction.

    Data within code is jumped over. So decoding starts afresh at each target of a jump, and after
    an invalid instruction nothing is known up to the next target.
    """
    import iced_x86

    kinds = bytearray([Byte.INSIDE]) * len(code)
    # No processor runs these for long; tracers and the kernel patch code in where the nops are.
    padding = {iced_x86.Mnemonic.NOP, iced_x86.Mnemonic.INT3}
    decoder = iced_x86.Decoder(bitness, code, iced_x86.DecoderOptions.NO_INVALID_CHECK)
    instruction, at, size, targets = iced_x86.Instruction(), 0, len(code), [len(code)]
    while at < size:
        decoder.decode_out(instruction)
        while targets[0] <= at:
            heappop(targets)
        end = instruction.next_ip
        if instruction.is_invalid or end > targets[0]:
            end = decoder.position = decoder.ip = targets[0]
            kinds[at:end] = bytes(end - at)
        elif instruction.mnemonic in padding or code[at:end] == b"\0\0":
            kinds[at:end] = bytes(end - at)
        else:
            kinds[at] = Byte.START
            if end < (target := instruction.near_branch_target) < size:
                heappush(targets, target)
        at = end
    return np.frombuffer(kinds, np.uint8)
