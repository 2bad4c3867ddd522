#include "core/base/ragged.h"

static void reverse_items(uint32_t *items, size_t count)
{
    for (size_t i = 0; i < count / 2; i++) {
        uint32_t item = items[i];
        items[i] = items[count - 1 - i];
        items[count - 1 - i] = item;
    }
}

sym_error sym_ragged_compose(const sym_ragged *outer, const sym_ragged *inner, bool reverse,
                             uint64_t *starts, uint32_t *items)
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
        if (items && reverse)
            reverse_items(items + starts[row], length - starts[row]);
    }
    return SYM_OK;
}

static sym_error tally(const sym_ragged *outer, const sym_ragged *inner, const uint64_t *weights,
                       size_t item_count, size_t *restrict last_row, uint64_t *restrict leading,
                       uint64_t *restrict holding)
{
    for (size_t row = 0; row < outer->rows; row++) {
        uint64_t weight = weights[row];
        bool is_first = true;
        for (uint64_t i = outer->starts[row], end = outer->starts[row + 1]; weight && i < end; i++) {
            uint32_t link = outer->items[i];
            if (link >= inner->rows)
                return SYM_MALFORMED;
            for (uint64_t j = inner->starts[link], to = inner->starts[link + 1]; j < to; j++) {
                uint32_t item = inner->items[j];
                if (item >= item_count)
                    return SYM_MALFORMED;
                if (is_first)
                    leading[item] += weight;
                is_first = false;
                holding[item] += weight & -(uint64_t)(last_row[item] != row + 1);
                last_row[item] = row + 1;
            }
        }
    }
    return SYM_OK;
}

sym_error sym_ragged_tally(const sym_ragged *outer, const sym_ragged *inner,
                           const uint64_t *weights, size_t item_count, uint64_t *leading,
                           uint64_t *holding)
{
    size_t *last_row = SYM_ARRAY(size_t, item_count);
    if (!last_row)
        return SYM_NO_MEMORY;
    sym_error error = tally(outer, inner, weights, item_count, last_row, leading, holding);
    free(last_row);
    return error;
}

sym_error sym_ragged_weigh(const sym_ragged *ragged, const uint64_t *weights, size_t item_count,
                           uint64_t *sums)
{
    const uint32_t *items = ragged->items;
    for (size_t row = 0; row < ragged->rows; row++) {
        uint64_t weight = weights[row];
        for (uint64_t i = ragged->starts[row], end = ragged->starts[row + 1]; i < end; i++) {
            if (items[i] >= item_count)
                return SYM_MALFORMED;
            sums[items[i]] += weight;
        }
    }
    return SYM_OK;
}

sym_error sym_ragged_spread(const sym_ragged *ragged, const uint64_t *row_lows,
                            const uint64_t *row_highs, size_t item_count, uint64_t *lows,
                            uint64_t *highs)
{
    for (size_t row = 0; row < ragged->rows; row++) {
        uint64_t low = row_lows[row], high = row_highs[row];
        for (uint64_t i = ragged->starts[row], end = ragged->starts[row + 1]; i < end; i++) {
            uint32_t item = ragged->items[i];
            if (item >= item_count)
                return SYM_MALFORMED;
            lows[item] = SYM_MIN(lows[item], low);
            highs[item] = SYM_MAX(highs[item], high);
        }
    }
    return SYM_OK;
}

void sym_mark(const uint32_t *ids, size_t count, bool *seen, size_t limit)
{
    for (size_t i = 0; i < count; i++)
        if (ids[i] < limit)
            seen[ids[i]] = true;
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

sym_error sym_find_marked(const bool *is_marked, size_t limit, const uint32_t *ids, size_t count,
                          sym_vec *positions)
{
    for (size_t i = 0; i < count; i++) {
        if (ids[i] >= limit)
            return SYM_MALFORMED;
        if (is_marked[ids[i]])
            SYM_TRY(SYM_PUSH(positions, uint64_t, i));
    }
    return SYM_OK;
}
