/* An ELF symbol table that is also its own string table, and the choice among its aliases. */
#include "core/symbols/elf_symbols.h"

enum { MOST_ROWS = 512, SMALLEST_ROW = 16 };

static uint64_t start[MOST_ROWS];

static int by_start(const void *left, const void *right)
{
    uint64_t a = start[*(const int64_t *)left], b = start[*(const int64_t *)right];
    return a < b ? -1 : a > b;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!size || size > MOST_ROWS * SMALLEST_ROW)
        return 0;
    sym_section all = {data + 1, size - 1};
    const sym_elf_section sections[] = {{0}, {0x1000, 0x1000, true}, {UINT64_MAX, 2, true}};
    sym_elf_symbols table = {all, all, all, all, sections, 3, data[0] & 1, data[0] & 2,
                             data[0] & 4, data[0] & 8, data[0] & 16, 64, 1 << 14};
    uint64_t sizes[MOST_ROWS], reach[MOST_ROWS], name_start[MOST_ROWS], last[MOST_ROWS];
    uint32_t name_size[MOST_ROWS], row[MOST_ROWS];
    uint8_t binding[MOST_ROWS];
    sym_functions functions = {start, sizes, reach, binding, name_start, name_size, 0};
    if (sym_elf_functions(&table, &functions))
        return 0;
    int64_t order[MOST_ROWS];
    for (size_t i = 0; i < functions.count; i++)
        order[i] = (int64_t)i;
    qsort(order, functions.count, sizeof *order, by_start);
    const uint64_t boundaries[] = {0, 0x1010, UINT64_MAX};
    uint32_t alias_sizes[MOST_ROWS] = {0}, folded_sizes[MOST_ROWS] = {0};
    sym_chosen_functions chosen = {row, last, {.sizes = alias_sizes}, {.sizes = folded_sizes}, 0};
    sym_choose_functions(&functions, order, all.data, all.size, boundaries, 3, &chosen);
    sym_vec_free(&chosen.aliases.bytes);
    sym_vec_free(&chosen.folded.bytes);
    for (size_t i = 0; i < chosen.count; i++)
        if (last[i] < start[row[i]] || name_start[row[i]] + name_size[row[i]] > all.size)
            abort();
    return 0;
}
