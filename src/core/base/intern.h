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
} sym_interner;

void sym_interner_free(sym_interner *interner);
/* cffi: end */

sym_error sym_intern(sym_interner *interner, const void *bytes, size_t size, uint32_t *id);

/* Starts to load the slot of a string that will be interned soon. */
void sym_intern_prefetch(const sym_interner *interner, const void *bytes, size_t size);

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

#endif
