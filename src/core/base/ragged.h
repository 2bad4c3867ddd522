/* Loops over lists of lists of numbers, such as the inlined frames of each address. */
#ifndef SYM_RAGGED_H
#define SYM_RAGGED_H

#include "core/base/base.h"

/* cffi: begin */
/* Row i is items[starts[i]] up to items[starts[i + 1]]. The caller vouches for `starts`; an item
 * that is out of range for what it indexes gives SYM_MALFORMED. */
typedef struct {
    const uint64_t *starts;
    const uint32_t *items;
    size_t rows;
} sym_ragged;

/* Replaces each item of `outer` by that row of `inner`.
 * Fills `starts` (rows + 1) and, unless it is NULL, `items`: call once without to learn the size. */
sym_error sym_ragged_compose(const sym_ragged *outer, const sym_ragged *inner, uint64_t *starts,
                             uint32_t *items);

/* Sets seen[id] for each id below `limit`. */
void sym_mark(const uint32_t *ids, size_t count, bool *seen, size_t limit);

/* Appends to `positions` an int64 for each id below `limit` that is marked in `is_wanted`. */
sym_error sym_find_marked(const uint32_t *ids, size_t count, const bool *is_wanted, size_t limit,
                          sym_vec *positions);

/* Sets out[i] to table[ids[i]]. */
sym_error sym_gather(const uint32_t *table, size_t limit, const uint32_t *ids, size_t count,
                     uint32_t *out);
/* cffi: end */

#endif
