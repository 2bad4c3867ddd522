/* The DWARF expressions that call frame information may hold (DWARF 5, sections 2.5 and 6.4.2). */
#include "core/dwarf/constants.h"
#include "core/unwind/walk.h"

enum { MOST_OPERANDS = 64 };

typedef struct {
    uint64_t items[MOST_OPERANDS];
    unsigned count;
    sym_cut failure; /* the first; it sticks, as a cursor's does */
} operands;

static void fail_with(operands *s, sym_cut cut)
{
    s->failure = s->failure ? s->failure : cut;
}

static uint64_t fail_as_bad_frame(operands *s)
{
    fail_with(s, SYM_CUT_BAD_FRAME);
    return 0;
}

static void push(operands *s, uint64_t value)
{
    if (s->count < MOST_OPERANDS)
        s->items[s->count++] = value;
    else
        fail_as_bad_frame(s);
}

static uint64_t pop(operands *s)
{
    return s->count ? s->items[--s->count] : fail_as_bad_frame(s);
}

static uint64_t peek(operands *s, unsigned depth)
{
    return depth < s->count ? s->items[s->count - 1 - depth] : fail_as_bad_frame(s);
}

/* Moves the top operand beneath the `depth` that follow it. */
static void move_top_down(operands *s, unsigned depth)
{
    if (depth >= s->count) {
        fail_as_bad_frame(s);
        return;
    }
    uint64_t top = peek(s, 0), *place = &s->items[s->count - 1 - depth];
    memmove(place + 1, place, depth * sizeof *place);
    *place = top;
}

static uint64_t binary_operation(operands *s, uint8_t opcode)
{
    uint64_t b = pop(s), a = pop(s);
    int64_t signed_a = (int64_t)a, signed_b = (int64_t)b;
    switch (opcode) {
    case DW_OP_and: return a & b;
    case DW_OP_div:
        return !b ? fail_as_bad_frame(s) : signed_b == -1 ? -a : (uint64_t)(signed_a / signed_b);
    case DW_OP_minus: return a - b;
    case DW_OP_mod: return b ? a % b : fail_as_bad_frame(s);
    case DW_OP_mul: return a * b;
    case DW_OP_or: return a | b;
    case DW_OP_plus: return a + b;
    case DW_OP_shl: return b < 64 ? a << b : 0;
    case DW_OP_shr: return b < 64 ? a >> b : 0;
    case DW_OP_shra: return (uint64_t)(signed_a >> SYM_MIN(b, 63));
    case DW_OP_xor: return a ^ b;
    case DW_OP_eq: return a == b;
    case DW_OP_ge: return signed_a >= signed_b;
    case DW_OP_gt: return signed_a > signed_b;
    case DW_OP_le: return signed_a <= signed_b;
    case DW_OP_lt: return signed_a < signed_b;
    case DW_OP_ne: return a != b;
    default: return fail_as_bad_frame(s);
    }
}

static uint64_t register_plus_offset(const sym_walk *walk, operands *s, uint64_t number,
                                     sym_cursor *c)
{
    uint64_t value;
    fail_with(s, sym_walk_register(walk, number, &value));
    return value + sym_leb(c, true);
}

static uint64_t dereference(const sym_walk *walk, operands *s, unsigned width)
{
    uint64_t value;
    if (width < 1 || width > 8)
        return fail_as_bad_frame(s);
    fail_with(s, sym_walk_load(walk, pop(s), width, &value));
    return value;
}

/* Runs an operation that leaves one result, and returns that. */
static uint64_t compute(const sym_walk *walk, operands *s, uint8_t opcode, sym_cursor *c)
{
    switch (opcode) {
    case DW_OP_deref: return dereference(walk, s, 8);
    case DW_OP_deref_size: return dereference(walk, s, sym_u8(c));
    case DW_OP_const1u: return sym_u8(c);
    case DW_OP_const1s: return (uint64_t)(int8_t)sym_u8(c);
    case DW_OP_const2u: return sym_u16(c);
    case DW_OP_const2s: return (uint64_t)(int16_t)sym_u16(c);
    case DW_OP_const4u: return sym_u32(c);
    case DW_OP_const4s: return (uint64_t)(int32_t)sym_u32(c);
    case DW_OP_const8u:
    case DW_OP_const8s: return sym_u64(c);
    case DW_OP_constu: return sym_uleb(c);
    case DW_OP_consts: return sym_leb(c, true);
    case DW_OP_dup: return peek(s, 0);
    case DW_OP_over: return peek(s, 1);
    case DW_OP_pick: return peek(s, sym_u8(c));
    case DW_OP_abs: return (int64_t)peek(s, 0) < 0 ? -pop(s) : pop(s);
    case DW_OP_neg: return -pop(s);
    case DW_OP_not: return ~pop(s);
    case DW_OP_plus_uconst: return pop(s) + sym_uleb(c);
    case DW_OP_lit0 ... DW_OP_lit31: return (unsigned)opcode - DW_OP_lit0;
    case DW_OP_breg0 ... DW_OP_breg31:
        return register_plus_offset(walk, s, (unsigned)opcode - DW_OP_breg0, c);
    case DW_OP_bregx: return register_plus_offset(walk, s, sym_uleb(c), c);
    default: return binary_operation(s, opcode);
    }
}

static void branch(sym_cursor *c, bool is_taken)
{
    int16_t distance = (int16_t)sym_u16(c);
    if (is_taken)
        sym_seek(c, c->position + (uint64_t)distance);
}

sym_cut sym_walk_evaluate(sym_walk *walk, const sym_rule *rule, const uint64_t *cfa,
                          uint64_t *value)
{
    sym_cursor c = sym_cursor_over(rule->expression, rule->operand, walk->big_endian);
    operands s = {0};
    if (cfa)
        push(&s, *cfa);
    while (sym_left(&c) && !s.failure) {
        size_t start = c.position;
        uint8_t opcode = sym_u8(&c);
        switch (opcode) {
        case DW_OP_drop: pop(&s); break;
        case DW_OP_swap: move_top_down(&s, 1); break;
        case DW_OP_rot: move_top_down(&s, 2); break;
        case DW_OP_bra: branch(&c, pop(&s)); break;
        case DW_OP_skip: branch(&c, true); break;
        case DW_OP_nop: break;
        default: push(&s, compute(walk, &s, opcode, &c));
        }
        /* Paying by the byte also bounds an operand that is padded to any length. */
        walk->expression_budget -= c.position > start ? (int64_t)(c.position - start) : 1;
        if (walk->expression_budget < 0 || c.failed)
            fail_as_bad_frame(&s);
    }
    *value = pop(&s);
    return s.failure;
}
