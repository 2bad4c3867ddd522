/* The interval tree, compiled to flat arrays, and its batch lookup.
 *
 * An interval is [first, last], both inclusive, so that all 64 bits can be covered. */
#ifndef SYM_LOOKUP_H
#define SYM_LOOKUP_H

#include "core/base/base.h"

/* cffi: begin */
/* How many segment starts one compare covers. `starts` is padded with this many UINT64_MAX. */
#define SYM_WINDOW 8
/* The same for `lows`, which serve where `shift` is at most SYM_LOW_BITS. */
#define SYM_LOW_WINDOW 32
#define SYM_LOW_BITS 8

/* A view of arrays that hold no pointers, so they can be written to disk and mapped.
 * Segment i is [starts[i], starts[i + 1]) and maps to values[i]; starts[0] is 0. The answer for an
 * address in bucket b = (address - base) >> shift is among segments buckets[b] to buckets[b + 1].
 * `lows` gives each start's place in its bucket as one byte, so that a search stays in the cache.
 * A lookup stays inside the arrays whatever they hold. */
typedef struct {
    const uint64_t *starts;  /* count + SYM_WINDOW */
    const uint32_t *values;  /* count, at least 1 */
    const uint32_t *buckets; /* bucket_count + 1, at least 2 */
    uint64_t base;
    uint32_t count, bucket_count, shift;
    const uint8_t *lows; /* count + SYM_LOW_WINDOW, or NULL */
} sym_tree;

/* Where one mapping leads: link-time address = run-time address - bias. Between `first` and
 * `last` the answer is `base` + the tree's value; elsewhere it is `base`. */
typedef struct {
    const sym_tree *tree;
    uint64_t bias, first, last;
    uint32_t base;
} sym_route;

/* Cuts nested and overlapping intervals into disjoint segments: uint64 `starts`, and uint32
 * `owners` with the innermost interval of each or SYM_NONE in a gap. Innermost is the latest to
 * start, then the first to end, then the last given. */
sym_error sym_tree_flatten(const uint64_t *firsts, const uint64_t *lasts, size_t count,
                           sym_vec *starts, sym_vec *owners);

/* Fills `buckets`, `lows` unless NULL, base and shift from the starts, count and bucket_count. */
void sym_tree_index(sym_tree *tree, uint32_t *buckets, uint8_t *lows);

/* out[i] = the value at addresses[i] - bias. */
void sym_tree_lookup(const sym_tree *tree, const uint64_t *addresses, size_t count, uint64_t bias,
                     unsigned threads, bool vector, uint32_t *out);

/* As sym_tree_lookup, with address i following routes[route_ids[i]]. `out` may be `route_ids`. */
void sym_tree_route(const sym_route *routes, const uint32_t *route_ids, const uint64_t *addresses,
                    size_t count, unsigned threads, bool vector, uint32_t *out);
/* cffi: end */

/* The segment that holds one address, for loops that cannot batch. */
uint32_t sym_tree_segment(const sym_tree *tree, uint64_t address);

#endif
