#include "core/symbols/aliases.h"

#include "core/base/words.h"

enum { STB_LOCAL = 0, STB_WEAK = 2 };

/* Of the symbols that start and end alike, the aliases, that with the lowest `demerit` wins. */
typedef struct {
    uint64_t start, last, demerit;
    uint32_t row;
    bool has_size, has_name;
} candidate;

static uint64_t demerit_of(sym_cursor name, uint8_t binding)
{
    /* Linux on x86-64 gives a call without arguments such a name beside `__x64_sys_NAME`. */
    uint64_t is_32_bit_call = sym_starts_with(name, "__ia32_");
    uint64_t is_weak = binding == STB_WEAK, is_local = binding == STB_LOCAL;
    uint64_t underscores = 0, shortness = UINT32_MAX - name.size;
    while (sym_u8(&name) == '_' && underscores < UINT16_MAX)
        underscores++;
    return is_32_bit_call << 62 | is_weak << 61 | is_local << 60 | underscores << 32 | shortness;
}

static int outer_and_best_first(const void *left, const void *right)
{
    const candidate *a = left, *b = right;
    if (a->last != b->last)
        return a->last > b->last ? -1 : 1;
    if (a->demerit != b->demerit)
        return a->demerit < b->demerit ? -1 : 1;
    return a->row < b->row ? -1 : a->row > b->row;
}

static void choose_among(candidate *rivals, size_t count, sym_chosen_functions *out)
{
    if (count > 2 || (count == 2 && outer_and_best_first(&rivals[0], &rivals[1]) > 0))
        qsort(rivals, count, sizeof *rivals, outer_and_best_first);
    for (size_t i = 0; i < count; i++) {
        if (i && rivals[i].last == rivals[i - 1].last)
            continue;
        out->row[out->count] = rivals[i].row;
        out->last[out->count++] = rivals[i].last;
    }
}

static candidate candidate_of(const sym_functions *f, const sym_strings *names, uint32_t row)
{
    uint64_t start = f->start[row], size = f->size[row];
    return (candidate){
        .start = start,
        /* A range that would wrap ends at the last address. */
        .last = size ? start + SYM_MIN(size - 1, ~start) : SYM_MAX(start, f->reach[row]),
        .demerit = demerit_of(sym_string_at(names, row), f->binding[row]),
        .row = row,
        .has_size = size,
        .has_name = f->name_size[row],
    };
}

static void choose(candidate *sorted, size_t count, const uint64_t *boundaries,
                   size_t boundary_count, sym_chosen_functions *out)
{
    bool has_seen_sized = false;
    uint64_t sized_up_to = 0;
    for (size_t first = 0, end = 0, boundary = 0; first < count; first = end) {
        uint64_t start = sorted[first].start;
        for (; end < count && sorted[end].start == start; end++) {
            if (sorted[end].has_size) {
                sized_up_to = SYM_MAX(sized_up_to, sorted[end].last);
                has_seen_sized = true;
            }
        }
        while (boundary < boundary_count && boundaries[boundary] <= start)
            boundary++;
        uint64_t limit = end < count ? sorted[end].start - 1 : UINT64_MAX;
        if (boundary < boundary_count)
            limit = SYM_MIN(limit, boundaries[boundary] - 1);
        /* A label inside a sized function is no function of its own. */
        bool is_in_sized = has_seen_sized && start <= sized_up_to;
        size_t kept = 0;
        for (size_t i = first; i < end; i++) {
            if (!sorted[i].has_size)
                sorted[i].last = SYM_MIN(sorted[i].last, limit);
            if (sorted[i].has_name && (sorted[i].has_size || !is_in_sized))
                sorted[first + kept++] = sorted[i];
        }
        choose_among(sorted + first, kept, out);
    }
}

sym_error sym_choose_functions(const sym_functions *f, const int64_t *order, const uint8_t *text,
                               size_t text_size, const uint64_t *boundaries, size_t boundary_count,
                               sym_chosen_functions *out)
{
    if (f->count >= SYM_NONE)
        return SYM_TOO_LARGE;
    candidate *sorted = SYM_ARRAY(candidate, f->count);
    if (!sorted)
        return SYM_NO_MEMORY;
    /* Going by rows reads the columns and the names from start to end, which the cache foresees. */
    uint32_t *places = out->row;
    for (size_t place = 0; place < f->count; place++)
        places[order[place]] = (uint32_t)place;
    const sym_strings names = {text, text_size, f->name_start, f->name_size, f->count};
    for (uint32_t row = 0; row < f->count; row++)
        sorted[places[row]] = candidate_of(f, &names, row);
    out->count = 0;
    choose(sorted, f->count, boundaries, boundary_count, out);
    free(sorted);
    return SYM_OK;
}
