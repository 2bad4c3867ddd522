/* The first step of a precise sample on x86-64.
 *
 * Intel's PEBS saves the registers once the sampled instruction has run, and Linux then puts that
 * instruction's own address in place of the pc. The rules at the pc so describe an older stack
 * pointer, wherever the instruction moves it. After a `ret`, the return address lies beneath the
 * stack pointer, and so outside the copy. It is inferred from other samples in the same frame. */
#ifndef SYM_PRECISE_H
#define SYM_PRECISE_H

#include "core/unwind/places.h"

/* What the first step found. */
typedef struct {
    uint32_t frame;   /* its place in the unwinder's `leaf_callers`, or SYM_NONE */
    bool is_inferred; /* the caller is that of an earlier sample */
} sym_leaf;

/* Steps from the leaf, whose site is known and open. If the walk's depth is still 0 after that,
 * the `wanted` code needs its text. */
sym_error sym_leave_precise_leaf(sym_unwinder *u, uint32_t sample, uint32_t site, sym_walk *walk,
                                 sym_leaf *leaf);

/* Ends the stack being read, and sets the sample's stack and cut. */
sym_error sym_end_precise_stack(sym_unwinder *u, sym_recorder *recorder, uint32_t sample,
                                const sym_walk *walk, const sym_leaf *leaf);

/* Ends the stack being unwound, and gives its node. */
SYM_INLINE sym_error sym_end_unwound_stack(sym_unwinder *u, sym_recorder *recorder, uint32_t *stack)
{
    for (*stack = 0; u->stack.length;) {
        uint32_t site = SYM_ITEMS(u->stack, uint32_t)[--u->stack.length];
        SYM_TRY(sym_stacks_descend(&recorder->stacks, stack, site));
    }
    return SYM_OK;
}

#endif
