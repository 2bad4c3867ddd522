/* The encodings of x86-64 follow Intel's Software Developer's Manual, volume 2. */
#include "core/unwind/instruction.h"

enum { PREFIX_NOTRACK = 0x3e, PREFIX_DATA16 = 0x66, PREFIX_ADDR32 = 0x67 };
enum { PREFIX_BND = 0xf2, PREFIX_REP = 0xf3, MOST_PREFIXES = 4 };
enum { REX = 0x40, REX_MASK = 0xf0, REX_W = 0x48, REX_R = 4, REX_B = 1 };
enum {
    PUSH_OR_POP_REGISTER = 0x50, /* sixteen opcodes */
    PUSH_32 = 0x68,
    PUSH_8 = 0x6a,
    ARITHMETIC_32 = 0x81,
    ARITHMETIC_8 = 0x83,
    LEA = 0x8d,
    POP_MEMORY = 0x8f,
    PUSHF = 0x9c,
    POPF = 0x9d,
    RET = 0xc3,
    LEAVE = 0xc9,
    CALL_32 = 0xe8,
    GROUP_5 = 0xff
};
/* Values of the fields of a ModRM byte. */
enum { NO_DISPLACEMENT, DISPLACEMENT_8, DISPLACEMENT_32, DIRECT };
enum { RSP = 4, HAS_SIB = 4, NO_BASE = 5, GROUP_5_CALL = 2, GROUP_5_PUSH = 6 };

typedef struct {
    unsigned mod, reg, rm;
} modrm;

/* Steps over a ModRM byte, and the rest of the operand that it starts. */
static modrm read_operand(sym_cursor *c)
{
    uint8_t byte = sym_u8(c);
    modrm m = {byte >> 6, byte >> 3 & 7, byte & 7};
    unsigned base = m.mod != DIRECT && m.rm == HAS_SIB ? sym_u8(c) & 7 : m.rm;
    if (m.mod == DISPLACEMENT_8)
        sym_skip(c, 1);
    else if (m.mod == DISPLACEMENT_32 || (m.mod == NO_DISPLACEMENT && base == NO_BASE))
        sym_skip(c, 4);
    return m;
}

static bool is_prefix(uint8_t byte)
{
    return byte == PREFIX_NOTRACK || byte == PREFIX_DATA16 || byte == PREFIX_ADDR32 ||
           byte == PREFIX_BND || byte == PREFIX_REP;
}

static sym_effect moves_stack_if(bool condition)
{
    return condition ? SYM_EFFECT_MOVES_STACK : SYM_EFFECT_NONE;
}

static sym_effect effect_of(uint8_t opcode, uint8_t rex, sym_cursor *c)
{
    modrm m;
    switch (opcode) {
    case RET: return SYM_EFFECT_RETURN;
    case CALL_32: sym_skip(c, 4); return SYM_EFFECT_CALL;
    case PUSH_32: sym_skip(c, 4); return SYM_EFFECT_MOVES_STACK;
    case PUSH_8: sym_skip(c, 1); return SYM_EFFECT_MOVES_STACK;
    case PUSHF:
    case POPF:
    case LEAVE: return SYM_EFFECT_MOVES_STACK;
    case POP_MEMORY: return moves_stack_if(read_operand(c).reg == 0);
    case LEA: return moves_stack_if(read_operand(c).reg == RSP && (rex & (REX_W | REX_R)) == REX_W);
    case ARITHMETIC_32:
    case ARITHMETIC_8:
        m = read_operand(c);
        sym_skip(c, opcode == ARITHMETIC_8 ? 1 : 4);
        return moves_stack_if(m.mod == DIRECT && m.rm == RSP && (rex & (REX_W | REX_B)) == REX_W);
    case GROUP_5:
        m = read_operand(c);
        return m.reg == GROUP_5_CALL ? SYM_EFFECT_CALL : moves_stack_if(m.reg == GROUP_5_PUSH);
    default: return moves_stack_if(opcode >> 4 == PUSH_OR_POP_REGISTER >> 4);
    }
}

sym_effect sym_effect_on_stack(sym_cursor *code)
{
    uint8_t byte = sym_u8(code), rex = 0;
    for (int count = 0; count < MOST_PREFIXES && is_prefix(byte); count++)
        byte = sym_u8(code);
    if ((byte & REX_MASK) == REX) {
        rex = byte;
        byte = sym_u8(code);
    }
    sym_effect effect = effect_of(byte, rex, code);
    return code->failed ? SYM_EFFECT_NONE : effect;
}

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
    return (uint8_t)word == RET || word == (X86_MOV_RSP_RBP << 8 | X86_PUSH_RBP);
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
