/* Open addressing. A slot holds the high half of a hash above the string's number plus one. */
#include "core/base/intern.h"

sym_error sym_interner_grow(sym_interner *interner)
{
    if (interner->ends.length >= SYM_NONE / 4)
        return SYM_TOO_LARGE;
    enum { FEWEST_SLOTS = 64, MOST_SLOTS_AT_FIRST = 1 << 14 };
    size_t count = SYM_MAX(2 * interner->slot_count, FEWEST_SLOTS);
    while (count <= 2 * interner->expected && count < MOST_SLOTS_AT_FIRST)
        count *= 2;
    uint64_t *slots = sym_empty_slots(count, sizeof *slots);
    if (!slots)
        return SYM_NO_MEMORY;
    for (size_t i = 0; i < interner->slot_count; i++) {
        if (!interner->slots[i])
            continue;
        size_t at = interner->slots[i] >> 32;
        while (slots[at &= count - 1])
            at++;
        slots[at] = interner->slots[i];
    }
    free(interner->slots);
    interner->slots = slots;
    interner->slot_count = count;
    return SYM_OK;
}

void sym_interner_clear(sym_interner *interner)
{
    enum { MOST_SLOTS_WORTH_KEEPING = 512 };
    interner->bytes.length = interner->ends.length = 0;
    if (interner->slot_count > MOST_SLOTS_WORTH_KEEPING)
        sym_interner_free(interner);
    else if (interner->slots)
        memset(interner->slots, 0, interner->slot_count * sizeof *interner->slots);
}

void sym_interner_free(sym_interner *interner)
{
    sym_vec_free(&interner->bytes);
    sym_vec_free(&interner->ends);
    free(interner->slots);
    *interner = (sym_interner){0};
}
