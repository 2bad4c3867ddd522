/* The DWARF expressions that call frame information may hold (DWARF 5, sections 2.5 and 6.4.2). */
#include "core/unwind/state.h"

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

static uint64_t refuse(operands *s)
{
    fail_with(s, SYM_CUT_BAD_FRAME);
    return 0;
}

static void push(operands *s, uint64_t value)
{
    if (s->count < MOST_OPERANDS)
        s->items[s->count++] = value;
    else
        refuse(s);
}

static uint64_t pop(operands *s)
{
    return s->count ? s->items[--s->count] : refuse(s);
}

static uint64_t peek(operands *s, unsigned depth)
{
    return depth < s->count ? s->items[s->count - 1 - depth] : refuse(s);
}

/* Moves the top operand beneath the `depth` that follow it. */
static void sink(operands *s, unsigned depth)
{
    if (depth >= s->count) {
        refuse(s);
        return;
    }
    uint64_t top = peek(s, 0), *place = &s->items[s->count - 1 - depth];
    memmove(place + 1, place, depth * sizeof *place);
    *place = top;
}

static uint64_t combine(operands *s, uint8_t opcode)
{
    uint64_t b = pop(s), a = pop(s);
    int64_t signed_a = (int64_t)a, signed_b = (int64_t)b;
    switch (opcode) {
    case 0x1a: return a & b;
    case 0x1b: return !b ? refuse(s) : signed_b == -1 ? -a : (uint64_t)(signed_a / signed_b);
    case 0x1c: return a - b;
    case 0x1d: return b ? a % b : refuse(s);
    case 0x1e: return a * b;
    case 0x21: return a | b;
    case 0x22: return a + b;
    case 0x24: return b < 64 ? a << b : 0;
    case 0x25: return b < 64 ? a >> b : 0;
    case 0x26: return (uint64_t)(signed_a >> SYM_MIN(b, 63));
    case 0x27: return a ^ b;
    case 0x29: return a == b;
    case 0x2a: return signed_a >= signed_b;
    case 0x2b: return signed_a > signed_b;
    case 0x2c: return signed_a <= signed_b;
    case 0x2d: return signed_a < signed_b;
    case 0x2e: return a != b;
    default: return refuse(s);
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
        return refuse(s);
    fail_with(s, sym_walk_load(walk, pop(s), width, &value));
    return value;
}

/* Runs an operation that leaves one result, and returns that. */
static uint64_t compute(const sym_walk *walk, operands *s, uint8_t opcode, sym_cursor *c)
{
    switch (opcode) {
    case 0x06: return dereference(walk, s, 8);
    case 0x94: return dereference(walk, s, sym_u8(c));
    case 0x08: return sym_u8(c);
    case 0x09: return (uint64_t)(int8_t)sym_u8(c);
    case 0x0a: return sym_u16(c);
    case 0x0b: return (uint64_t)(int16_t)sym_u16(c);
    case 0x0c: return sym_u32(c);
    case 0x0d: return (uint64_t)(int32_t)sym_u32(c);
    case 0x0e:
    case 0x0f: return sym_u64(c);
    case 0x10: return sym_uleb(c);
    case 0x11: return sym_leb(c, true);
    case 0x12: return peek(s, 0);
    case 0x14: return peek(s, 1);
    case 0x15: return peek(s, sym_u8(c));
    case 0x19: return (int64_t)peek(s, 0) < 0 ? -pop(s) : pop(s);
    case 0x1f: return -pop(s);
    case 0x20: return ~pop(s);
    case 0x23: return pop(s) + sym_uleb(c);
    case 0x30 ... 0x4f: return opcode - 0x30u;
    case 0x70 ... 0x8f: return register_plus_offset(walk, s, opcode - 0x70u, c);
    case 0x92: return register_plus_offset(walk, s, sym_uleb(c), c);
    default: return combine(s, opcode);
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
        case 0x13: pop(&s); break;
        case 0x16: sink(&s, 1); break;
        case 0x17: sink(&s, 2); break;
        case 0x28: branch(&c, pop(&s)); break;
        case 0x2f: branch(&c, true); break;
        case 0x96: break;
        default: push(&s, compute(walk, &s, opcode, &c));
        }
        /* Paying by the byte also bounds an operand that is padded to any length. */
        walk->expression_budget -= c.position > start ? (int64_t)(c.position - start) : 1;
        if (walk->expression_budget < 0 || c.failed)
            refuse(&s);
    }
    *value = pop(&s);
    return s.failure;
}
