#include "core/unwind/prologue.h"

/* How far back a prologue is sought. */
enum { LARGEST_FUNCTION = 1 << 16 };

/* Instructions, as `word_at` reads them. A mask leaves out the operands that may vary. */
#define AARCH64_SET_FP 0x910003fdu /* add x29, sp, #N; or as Go has it, sub */
#define AARCH64_SET_FP_MASK 0xbfc003ffu
#define AARCH64_PUSH_FP_LR 0xa9a07bfdu /* stp x29, x30, [sp, #-N]! */
#define AARCH64_PUSH_FP_LR_MASK 0xffe07fffu
#define AARCH64_RET 0xd65f03c0u
#define X86_MOV_RSP_RBP 0xe58948u /* in its two encodings, each of three bytes */
#define X86_MOV_RSP_RBP_REVERSED 0xec8b48u
#define X86_MOV_MASK 0xffffffu
#define X86_LEA_8_RSP_RBP 0x246c8d48u /* lea N(%rsp), %rbp, as Go has it, with 8 or 32 bits of N */
#define X86_LEA_32_RSP_RBP 0x24ac8d48u
#define X86_PUSH_RBP 0x55u
#define X86_RET 0xc3u
#define X86_ENDBR64 0xfa1e0ff3u

/* The four bytes at a position, the first lowest, with zeros past the end. */
static uint32_t word_at(sym_cursor code, size_t position)
{
    sym_seek(&code, position);
    return (uint32_t)sym_uint(&code, (unsigned)SYM_MIN(sym_left(&code), 4));
}

static bool sets_frame_pointer(sym_machine machine, uint32_t word)
{
    if (machine == SYM_AARCH64)
        return (word & AARCH64_SET_FP_MASK) == AARCH64_SET_FP;
    return (word & X86_MOV_MASK) == X86_MOV_RSP_RBP ||
           (word & X86_MOV_MASK) == X86_MOV_RSP_RBP_REVERSED || word == X86_LEA_8_RSP_RBP ||
           word == X86_LEA_32_RSP_RBP;
}

static bool is_outside_frame(sym_machine machine, sym_cursor code)
{
    uint32_t word = word_at(code, code.position);
    if (machine == SYM_AARCH64)
        return word == AARCH64_RET || (word & AARCH64_PUSH_FP_LR_MASK) == AARCH64_PUSH_FP_LR;
    if (word == X86_ENDBR64)
        word = word_at(code, code.position + sizeof word);
    return (uint8_t)word == X86_RET || word == (X86_MOV_RSP_RBP << 8 | X86_PUSH_RBP);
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
