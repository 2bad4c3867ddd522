#include "core/output/call_tree.h"

sym_error sym_calls_add(sym_interner *tree, const sym_ragged *paths, uint32_t *ends)
{
    uint32_t root, key[2] = {SYM_NONE, SYM_NONE};
    SYM_TRY(sym_intern(tree, key, sizeof key, &root));
    for (size_t row = 0; row < paths->rows; row++) {
        uint32_t node = root;
        for (uint64_t i = paths->starts[row]; i < paths->starts[row + 1]; i++) {
            key[0] = node;
            key[1] = paths->items[i];
            SYM_TRY(sym_intern(tree, key, sizeof key, &node));
        }
        ends[row] = node;
    }
    return SYM_OK;
}

sym_error sym_calls_accumulate(const uint32_t *parents, size_t count, bool downwards,
                               uint64_t *values)
{
    for (size_t step = 1; step < count; step++) {
        size_t node = downwards ? step : count - step;
        if (parents[node] >= node)
            return SYM_MALFORMED;
        if (downwards)
            values[node] += values[parents[node]];
        else
            values[parents[node]] += values[node];
    }
    return SYM_OK;
}
