#include "core/unwind/prologue.h"

/* How far back a prologue is sought. */
enum { LARGEST_FUNCTION = 1 << 16 };

/* The four bytes at a position, the first lowest, with zeros past the end. */
static uint32_t word_at(sym_cursor code, size_t position)
{
    sym_seek(&code, position);
    return (uint32_t)sym_uint(&code, (unsigned)SYM_MIN(sym_left(&code), 4));
}

static bool sets_frame_pointer(sym_machine machine, uint32_t word)
{
    if (machine == SYM_AARCH64) /* add x29, sp, #N; or as Go has it, sub */
        return (word & 0xbfc003ff) == 0x910003fd;
    return (word & 0xffffff) == 0xe58948 || (word & 0xffffff) == 0xec8b48 || /* mov %rsp, %rbp */
           word == 0x246c8d48 || word == 0x24ac8d48; /* lea N(%rsp), %rbp, as Go has it */
}

static bool is_outside_frame(sym_machine machine, sym_cursor code)
{
    size_t at = code.position;
    if (machine == SYM_AARCH64) /* ret; stp x29, x30, [sp, #-N]! */
        return word_at(code, at) == 0xd65f03c0 || (word_at(code, at) & 0xffe07fff) == 0xa9a07bfd;
    if (word_at(code, at) == 0xfa1e0ff3) /* endbr64 */
        at += 4;
    uint32_t word = word_at(code, at);
    return (uint8_t)word == 0xc3 || word == 0xe5894855; /* ret; push %rbp and mov %rsp, %rbp */
}

sym_prologue sym_prologue_at(sym_machine machine, sym_cursor code, bool is_return)
{
    if (code.failed)
        return SYM_PROLOGUE_ABSENT;
    if (!is_return && is_outside_frame(machine, code))
        return SYM_PROLOGUE_OUTSIDE;
    if (!is_return && sets_frame_pointer(machine, word_at(code, code.position)))
        return SYM_PROLOGUE_ABSENT;
    size_t step = machine == SYM_AARCH64 ? 4 : 1;
    for (size_t back = step; back <= SYM_MIN(code.position, LARGEST_FUNCTION); back += step)
        if (sets_frame_pointer(machine, word_at(code, code.position - back)))
            return SYM_PROLOGUE_DONE;
    return SYM_PROLOGUE_ABSENT;
}
