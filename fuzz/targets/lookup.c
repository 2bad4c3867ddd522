/* The interval tree, the timeline, interning and stacks, with the input as their columns. */
#include "core/base/cursor.h"
#include "_lookup.h"
#include "core/base/ragged.h"
#include "core/scan/recorder.h"
#include "core/base/strings.h"
#include "core/base/timeline.h"

enum { MOST = 256 };

static void trees(const uint64_t *firsts, const uint64_t *lasts, size_t count)
{
    sym_vec starts = {0}, owners = {0};
    uint32_t buckets[MOST + 2], found[2][MOST];
    sym_error error = sym_tree_flatten(firsts, lasts, count, &starts, &owners);
    for (int i = 0; !error && i < SYM_WINDOW; i++)
        error = SYM_PUSH(&starts, uint64_t, UINT64_MAX);
    if (!error) {
        sym_tree tree = {starts.data, owners.data, .count = owners.length, .bucket_count = count + 1};
        uint8_t *lows = calloc(owners.length + SYM_LOW_WINDOW, 1);
        sym_tree_index(&tree, buckets, lows);
        for (int vector = 0; vector < 2; vector++)
            sym_tree_lookup(&tree, lasts, count, 0, 1, vector, found[vector]);
        for (size_t i = 0; i < count; i++) {
            uint32_t owner = found[0][i];
            if (owner != found[1][i] || lasts[i] < firsts[owner] || lasts[i] > lasts[owner])
                abort();
        }
        /* A tree from a damaged index must still keep lookups inside its arrays. */
        for (size_t i = 0; i < count; i++)
            buckets[i] = (uint32_t)firsts[i];
        sym_tree_lookup(&tree, lasts, count, 0, 1, true, found[0]);
        free(lows);
    }
    sym_vec_free(&starts);
    sym_vec_free(&owners);
}

static void timelines(const sym_write *writes, const uint64_t *addresses, size_t count)
{
    sym_timeline *timeline;
    if (sym_timeline_build(writes, count, 3, &timeline))
        return;
    uint64_t until;
    sym_history history = {(const sym_timeline *[]){timeline}, 1, (int32_t[]){0, 1, 2}, 3};
    for (uint32_t i = 0, value; i < count; i++)
        sym_history_query(&history, &(int32_t){i % 4}, &addresses[i], &writes[i / 2].time, 1,
                          &value, &until);
    sym_vec starts = {0}, owners = {0};
    sym_timeline_latest(timeline, 0, &starts, &owners);
    sym_vec_free(&starts);
    sym_vec_free(&owners);
    sym_timeline_free(timeline);
}

static void columns(const uint8_t *data, size_t size, const uint64_t *numbers, size_t count)
{
    uint64_t starts[MOST], rows[] = {0, count / 2, count}, sums[MOST] = {0};
    uint32_t sizes[MOST], ids[MOST] = {0}, spans[MOST];
    sym_recorder recorder = {0};
    for (size_t i = 0; i < count; i++) {
        starts[i] = numbers[i] % (size + 2);
        if (!sym_record_frame(&recorder, (sym_site){numbers[i], 1, 0}) && numbers[i] % 3 == 0)
            sym_record_sample(&recorder, (sym_sample){0});
    }
    if (!sym_strings_measure(data, size, starts, count, 40, 4000, sizes)) {
        sym_strings strings = {data, size, starts, sizes, count};
        sym_strings_span(&strings, '_', size & 1, spans);
        sym_strings_number(&strings, ids);
    }
    sym_vec firsts = {0};
    const sym_column table[] = {{(const uint8_t *)numbers, 8}, {(const uint8_t *)starts, 2}};
    sym_rows_number(table, 2, count, spans, &firsts);
    sym_vec_free(&firsts);
    /* Trees whose parents and sites are out of order or out of range. */
    uint32_t parents[MOST], ends[MOST] = {0};
    bool found[MOST];
    for (size_t i = 0; i < count; i++)
        parents[i] = (uint32_t)numbers[i];
    sym_stack_tree tree = {parents, ids, count};
    sym_stacks_copy(&recorder.stacks, &tree, &(sym_ragged){rows, ids, 2}, ids, count, ends);
    sym_stacks_copy(&recorder.stacks, &tree, NULL, parents, count, ends);
    sym_stacks_list(&tree, ids, 2, size & 1, rows, ends);
    sym_stacks_accumulate(&tree, size & 1, size & 2, sums);
    sym_stacks_find_callers(&tree, parents, MOST, found);
    sym_vec built_parents = {0}, built_sites = {0};
    sym_stacks_finish(&recorder.stacks, &built_parents, &built_sites);
    sym_vec_free(&built_parents);
    sym_vec_free(&built_sites);
    sym_recorder_free(&recorder);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    sym_cursor c = sym_cursor_over(data, size, false);
    uint64_t firsts[MOST], lasts[MOST], time = 0;
    sym_write writes[MOST];
    size_t count = 0;
    for (; sym_left(&c) && count < MOST; count++) {
        uint64_t a = (uint64_t)sym_sleb(&c), b = (uint64_t)sym_sleb(&c);
        uint8_t kind = sym_u8(&c);
        firsts[count] = SYM_MIN(a, b);
        lasts[count] = SYM_MAX(a, b);
        writes[count] = (sym_write){time += kind & 1, firsts[count], lasts[count], kind % 3,
                                    (kind >> 2 & 3) | (kind & 128 ? SYM_INHERIT : 0)};
    }
    trees(firsts, lasts, count);
    timelines(writes, firsts, count);
    columns(data, size, lasts, count);
    return 0;
}
