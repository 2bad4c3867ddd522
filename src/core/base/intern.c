/* Open addressing. A slot holds the high half of a hash above the string's number plus one. */
#include "core/base/intern.h"

static uint32_t hash_bytes(const uint8_t *bytes, size_t size)
{
    uint64_t even = size, odd = 0, words[2];
    for (; size >= sizeof words; bytes += sizeof words, size -= sizeof words) {
        memcpy(words, bytes, sizeof words);
        even = sym_hash_word(even, words[0]);
        odd = sym_hash_word(odd, words[1]);
    }
    words[0] = words[1] = 0;
    if (size)
        memcpy(words, bytes, size);
    even = sym_hash_word(even, words[0]);
    odd = sym_hash_word(odd, words[1]);
    return (uint32_t)(sym_hash_word(even * 3, odd) >> 32);
}

static sym_error grow(sym_interner *interner)
{
    if (interner->ends.length >= SYM_NONE / 4)
        return SYM_TOO_LARGE;
    size_t count = interner->slot_count ? 2 * interner->slot_count : 64;
    uint64_t *slots = sym_advise_huge_pages(calloc(count, sizeof *slots), count * sizeof *slots);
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

sym_error sym_intern(sym_interner *interner, const void *bytes, size_t size, uint32_t *id)
{
    if (2 * interner->ends.length >= interner->slot_count)
        SYM_TRY(grow(interner));
    const uint64_t *ends = interner->ends.data;
    uint32_t hash = hash_bytes(bytes, size);
    size_t at = hash;
    for (uint64_t slot; (slot = interner->slots[at &= interner->slot_count - 1]); at++) {
        if (slot >> 32 != hash)
            continue;
        *id = (uint32_t)slot - 1;
        uint64_t start = *id ? ends[*id - 1] : 0;
        if (ends[*id] - start == size &&
            (!size || !memcmp(SYM_ITEMS(interner->bytes, uint8_t) + start, bytes, size)))
            return SYM_OK;
    }
    SYM_TRY(SYM_PUSH(&interner->ends, uint64_t, interner->bytes.length + size));
    if (sym_vec_append(&interner->bytes, bytes, size, 1) != SYM_OK) {
        interner->ends.length--;
        return SYM_NO_MEMORY;
    }
    *id = (uint32_t)interner->ends.length - 1;
    interner->slots[at] = (uint64_t)hash << 32 | (*id + 1);
    return SYM_OK;
}

void sym_intern_prefetch(const sym_interner *interner, const void *bytes, size_t size)
{
    enum { MOST_SLOTS_IN_CACHE = 1 << 17 };
    if (interner->slot_count > MOST_SLOTS_IN_CACHE)
        __builtin_prefetch(&interner->slots[hash_bytes(bytes, size) & (interner->slot_count - 1)]);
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
