/* Interning: equal byte strings get one number, counted from 0 in order of first sight. */
#ifndef SYM_INTERN_H
#define SYM_INTERN_H

#include "core/base/base.h"

/* cffi: begin */
/* Valid when zeroed. String i is bytes[ends[i - 1]] up to bytes[ends[i]], the first from 0. */
typedef struct {
    sym_vec bytes; /* uint8 */
    sym_vec ends;  /* uint64 */
    uint64_t *slots;
    size_t slot_count;
    size_t expected; /* how many strings to make room for at first; it may be 0 */
} sym_interner;

void sym_interner_free(sym_interner *interner);
/* cffi: end */

sym_error sym_interner_grow(sym_interner *interner);

/* Forgets the strings. A small interner keeps its memory for the next ones. */
void sym_interner_clear(sym_interner *interner);

/* 2^64 divided by the golden ratio, as in Fibonacci hashing. */
#define SYM_HASH_MULTIPLIER 0x9e3779b97f4a7c15u

/* Mixes a word into a hash whose high bits depend on all that went in. */
SYM_INLINE uint64_t sym_hash_word(uint64_t hash, uint64_t word)
{
    hash = (hash ^ word) * SYM_HASH_MULTIPLIER;
    return hash ^ hash >> 29;
}

SYM_INLINE uint32_t sym_hash_bytes(const uint8_t *bytes, size_t size)
{
    uint64_t even = size, odd = 0, words[2];
    for (; size >= sizeof words; bytes += sizeof words, size -= sizeof words) {
        memcpy(words, bytes, sizeof words);
        even = sym_hash_word(even, words[0]);
        odd = sym_hash_word(odd, words[1]);
    }
    /* The rest is read from both ends, as a copy of a varying size costs more than the hash. */
    words[0] = words[1] = 0;
    if (size >= 8) {
        memcpy(&words[0], bytes, 8);
        memcpy(&words[1], bytes + size - 8, 8);
    } else if (size >= 4) {
        uint32_t first, last;
        memcpy(&first, bytes, 4);
        memcpy(&last, bytes + size - 4, 4);
        words[0] = first;
        words[1] = last;
    } else if (size) {
        words[0] = bytes[0] | bytes[size / 2] << 8 | bytes[size - 1] << 16;
    }
    even = sym_hash_word(even, words[0]);
    odd = sym_hash_word(odd, words[1]);
    return (uint32_t)(sym_hash_word(even * 3, odd) >> 32);
}

/* Starts to load the slot of a string that will be interned soon. */
SYM_INLINE void sym_intern_prefetch(const sym_interner *interner, const void *bytes, size_t size)
{
    enum { MOST_SLOTS_IN_CACHE = 1 << 17 };
    size_t count = interner->slot_count;
    if (count > MOST_SLOTS_IN_CACHE)
        __builtin_prefetch(&interner->slots[sym_hash_bytes(bytes, size) & (count - 1)]);
}

/* It is inlined, as a key of a fixed size then takes no call to hash, compare or copy. */
SYM_INLINE sym_error sym_intern(sym_interner *interner, const void *bytes, size_t size,
                                uint32_t *id)
{
    if (2 * interner->ends.length >= interner->slot_count)
        SYM_TRY(sym_interner_grow(interner));
    const uint64_t *ends = interner->ends.data;
    uint32_t hash = sym_hash_bytes(bytes, size);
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

#endif
