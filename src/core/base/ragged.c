#include "core/base/ragged.h"

sym_error sym_ragged_compose(const sym_ragged *outer, const sym_ragged *inner, uint64_t *starts,
                             uint32_t *items)
{
    uint64_t length = starts[0] = 0;
    for (size_t row = 0; row < outer->rows; row++) {
        for (uint64_t i = outer->starts[row], end = outer->starts[row + 1]; i < end; i++) {
            if (outer->items[i] >= inner->rows)
                return SYM_MALFORMED;
            uint64_t from = inner->starts[outer->items[i]], to = inner->starts[outer->items[i] + 1];
            for (uint64_t j = from; items && j < to; j++)
                items[length + j - from] = inner->items[j];
            length += to - from;
        }
        starts[row + 1] = length;
    }
    return SYM_OK;
}

void sym_mark(const uint32_t *ids, size_t count, bool *seen, size_t limit)
{
    for (size_t i = 0; i < count; i++)
        if (ids[i] < limit)
            seen[ids[i]] = true;
}

sym_error sym_find_marked(const uint32_t *ids, size_t count, const bool *is_wanted, size_t limit,
                          sym_vec *positions)
{
    for (size_t i = 0; i < count; i++)
        if (ids[i] < limit && is_wanted[ids[i]])
            SYM_TRY(SYM_PUSH(positions, int64_t, (int64_t)i));
    return SYM_OK;
}

sym_error sym_gather(const uint32_t *table, size_t limit, const uint32_t *ids, size_t count,
                     uint32_t *out)
{
    for (size_t i = 0; i < count; i++) {
        if (ids[i] >= limit)
            return SYM_MALFORMED;
        out[i] = table[ids[i]];
    }
    return SYM_OK;
}
