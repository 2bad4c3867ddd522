/* The lookup core on its own, for a processor that has no Python here.
 *
 * Reads trees: the counts of starts, buckets and probes, then the starts and the probes. Writes each
 * probe's segment four times: by a lookup and by a route, on the portable and the vector path. */
#include <stdio.h>

#include "_lookup.h"

static uint64_t *read_padded(size_t count)
{
    uint64_t *numbers = malloc((count + SYM_WINDOW) * sizeof *numbers);
    memset(numbers + count, 0xff, SYM_WINDOW * sizeof *numbers);
    if (fread(numbers, sizeof *numbers, count, stdin) != count)
        exit(1);
    return numbers;
}

int main(void)
{
    struct { uint64_t starts, buckets, probes; } count;
    while (fread(&count, sizeof count, 1, stdin)) {
        uint64_t *starts = read_padded(count.starts), *probes = read_padded(count.probes);
        uint32_t *values = SYM_ARRAY(uint32_t, count.starts);
        for (uint32_t i = 0; i < count.starts; i++)
            values[i] = i;
        sym_tree tree = {starts, values, .count = count.starts, .bucket_count = count.buckets};
        sym_tree_index(&tree, SYM_ARRAY(uint32_t, count.buckets + 1),
                       SYM_ARRAY(uint8_t, count.starts + SYM_LOW_WINDOW));
        sym_route route = {&tree, .last = UINT64_MAX};
        for (int vector = 0; vector < 2; vector++) {
            uint32_t *found = SYM_ARRAY(uint32_t, count.probes);
            sym_tree_route(&route, found, probes, count.probes, 2, vector, found);
            fwrite(found, sizeof *found, count.probes, stdout);
            found = SYM_ARRAY(uint32_t, count.probes);
            sym_tree_lookup(&tree, probes, count.probes, 0, 2, vector, found);
            fwrite(found, sizeof *found, count.probes, stdout);
        }
    }
    return 0;
}
