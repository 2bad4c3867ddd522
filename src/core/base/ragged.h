/* Loops over lists of lists of numbers, such as stacks of frames. */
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

/* Replaces each item of `outer` by that row of `inner`; `reverse` turns each result around.
 * Fills `starts` (rows + 1) and, unless it is NULL, `items`: call once without to learn the size. */
sym_error sym_ragged_compose(const sym_ragged *outer, const sym_ragged *inner, bool reverse,
                             uint64_t *starts, uint32_t *items);

/* As sym_ragged_compose, but only adds each row's weight to `leading` for the first item of the
 * result, and to `holding` once for each distinct item. */
sym_error sym_ragged_tally(const sym_ragged *outer, const sym_ragged *inner,
                           const uint64_t *weights, size_t item_count, uint64_t *leading,
                           uint64_t *holding);

/* Adds each row's weight to `sums` for every item in it. */
sym_error sym_ragged_weigh(const sym_ragged *ragged, const uint64_t *weights, size_t item_count,
                           uint64_t *sums);

/* Widens each item's [lows, highs] to take in that of every row that holds it. */
sym_error sym_ragged_spread(const sym_ragged *ragged, const uint64_t *row_lows,
                            const uint64_t *row_highs, size_t item_count, uint64_t *lows,
                            uint64_t *highs);

/* Sets seen[id] for each id below `limit`. */
void sym_mark(const uint32_t *ids, size_t count, bool *seen, size_t limit);

/* Sets out[i] to table[ids[i]]. `out` may be `ids`. */
sym_error sym_gather(const uint32_t *table, size_t limit, const uint32_t *ids, size_t count,
                     uint32_t *out);

/* Appends to `positions` (uint64) each i for which is_marked[ids[i]] is set. */
sym_error sym_find_marked(const bool *is_marked, size_t limit, const uint32_t *ids, size_t count,
                          sym_vec *positions);
/* cffi: end */

#endif
