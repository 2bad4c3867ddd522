/* Reading the registers and the stack of a walk's current frame. Each function returns why it
 * could not, or SYM_CUT_NONE. */
#ifndef SYM_STATE_H
#define SYM_STATE_H

#include "core/base/cursor.h"
#include "core/unwind/unwind.h"

/* An address further than this above the copy is taken to be on no stack of this thread. */
#define SYM_LARGEST_STACK (64 << 20)

/* Why the copy lacks an address. `elsewhere` is the reason for one that is far from it. */
SYM_INLINE sym_cut sym_not_copied(const sym_walk *walk, uint64_t address, sym_cut elsewhere)
{
    if (address - walk->stack_start > walk->stack_size + SYM_LARGEST_STACK)
        return elsewhere;
    return walk->is_all ? SYM_CUT_NO_COPY : SYM_CUT_SHORT_COPY;
}

SYM_INLINE sym_cut sym_walk_load(const sym_walk *walk, uint64_t address, unsigned width,
                                 uint64_t *value)
{
    sym_cursor c = sym_cursor_over(walk->stack, walk->stack_size, walk->big_endian);
    sym_seek(&c, address - walk->stack_start);
    *value = width == 8 ? sym_u64(&c) : sym_uint(&c, width);
    return c.failed ? sym_not_copied(walk, address, SYM_CUT_BAD_FRAME) : SYM_CUT_NONE;
}

/* In `sym_walk.states`, beside the cuts: `values` has the address at which the register was saved.
 * Few registers are ever needed, so none is loaded before then. */
#define SYM_SAVED 0xff

SYM_INLINE sym_cut sym_walk_register(const sym_walk *walk, uint64_t number, uint64_t *value)
{
    *value = 0;
    if (number >= SYM_REGISTERS)
        return SYM_CUT_BAD_FRAME;
    if (walk->states[number] == SYM_SAVED)
        return sym_walk_load(walk, walk->values[number], 8, value);
    *value = walk->values[number];
    return walk->states[number];
}

/* The value of a rule's DWARF expression. Unless `cfa` is NULL, the expression starts with it. */
sym_cut sym_walk_evaluate(sym_walk *walk, const sym_rule *rule, const uint64_t *cfa,
                          uint64_t *value);

#endif
