#include "core/symbols/aliases.h"

#include "core/base/words.h"

enum { STB_LOCAL = 0, STB_WEAK = 2 };

/* One of the symbols that start at an address. Of those that also end alike, the aliases, the one
 * with the lowest `demerit` names the range. */
typedef struct {
    uint64_t last, demerit;
    uint32_t row;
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

static void choose_among(candidate *rivals, size_t count, const sym_functions *functions,
                         const sym_strings *names, sym_chosen_functions *out)
{
    if (count > 1) {
        for (candidate *rival = rivals; rival < rivals + count; rival++)
            rival->demerit =
                demerit_of(sym_string_at(names, rival->row), functions->binding[rival->row]);
        qsort(rivals, count, sizeof *rivals, outer_and_best_first);
    }
    for (size_t i = 0; i < count; i++) {
        if (i && rivals[i].last == rivals[i - 1].last)
            continue;
        out->row[out->count] = rivals[i].row;
        out->last[out->count++] = rivals[i].last;
    }
}

/* A range that would wrap ends at the last address. */
static uint64_t last_of(uint64_t start, uint64_t size)
{
    return start + SYM_MIN(size - 1, ~start);
}

sym_error sym_choose_functions(const sym_functions *f, const int64_t *order, const uint8_t *text,
                               size_t text_size, const uint64_t *boundaries, size_t boundary_count,
                               sym_chosen_functions *out)
{
    if (f->count >= SYM_NONE)
        return SYM_TOO_LARGE;
    candidate *rivals = SYM_ARRAY(candidate, f->count);
    if (!rivals)
        return SYM_NO_MEMORY;
    const sym_strings names = {text, text_size, f->name_start, f->name_size, f->count};
    bool has_seen_sized = false;
    uint64_t sized_up_to = 0;
    out->count = 0;
    for (size_t first = 0, end = 0, boundary = 0; first < f->count; first = end) {
        uint64_t start = f->start[order[first]];
        for (; end < f->count && f->start[order[end]] == start; end++) {
            if (f->size[order[end]]) {
                sized_up_to = SYM_MAX(sized_up_to, last_of(start, f->size[order[end]]));
                has_seen_sized = true;
            }
        }
        while (boundary < boundary_count && boundaries[boundary] <= start)
            boundary++;
        uint64_t limit = end < f->count ? f->start[order[end]] - 1 : UINT64_MAX;
        if (boundary < boundary_count)
            limit = SYM_MIN(limit, boundaries[boundary] - 1);
        /* A label inside a sized function is no function of its own. */
        bool is_in_sized = has_seen_sized && start <= sized_up_to;
        size_t count = 0;
        for (size_t i = first; i < end; i++) {
            uint32_t row = (uint32_t)order[i];
            if (!f->name_size[row] || (!f->size[row] && is_in_sized))
                continue;
            uint64_t last = f->size[row] ? last_of(start, f->size[row])
                                         : SYM_MAX(start, SYM_MIN(limit, f->reach[row]));
            rivals[count++] = (candidate){.last = last, .row = row};
        }
        choose_among(rivals, count, f, &names, out);
    }
    free(rivals);
    return SYM_OK;
}
