/* Open addressing. A slot holds the high half of a hash above the string's number plus one. */
#include "core/base/intern.h"

sym_error sym_interner_grow(sym_interner *interner)
{
    if (interner->ends.length >= SYM_NONE / 4)
        return SYM_TOO_LARGE;
    size_t count = interner->slot_count ? 2 * interner->slot_count : 64;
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

void sym_intern_prefetch(const sym_interner *interner, const void *bytes, size_t size)
{
    enum { MOST_SLOTS_IN_CACHE = 1 << 17 };
    if (interner->slot_count > MOST_SLOTS_IN_CACHE)
        __builtin_prefetch(&interner->slots[sym_hash_bytes(bytes, size) & (interner->slot_count - 1)]);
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
