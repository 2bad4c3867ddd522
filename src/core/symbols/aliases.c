#include "core/symbols/aliases.h"

#include "core/base/words.h"

enum { STB_LOCAL = 0, STB_WEAK = 2, MOST_SHOWN = 3 };

/* Of the symbols that start and end alike, the aliases, that with the lowest `demerit` wins. */
typedef struct {
    uint64_t start, last, demerit;
    const uint8_t *name;
    uint32_t name_size, row;
    uint8_t binding;
    bool has_size;
} candidate;

static sym_cursor name_of(const candidate *symbol)
{
    return sym_cursor_over(symbol->name, symbol->name_size, false);
}

static uint64_t demerit_of(sym_cursor name, uint8_t binding)
{
    /* Linux on x86-64 gives a call without arguments such a name beside `__x64_sys_NAME`. */
    uint64_t is_legacy = binding == SYM_OLD_VERSION || sym_starts_with(name, "__ia32_");
    uint64_t is_weak = binding == STB_WEAK, is_local = binding == STB_LOCAL;
    uint64_t underscores = 0, length = name.size;
    while (sym_u8(&name) == '_' && underscores < UINT16_MAX)
        underscores++;
    return is_legacy << 62 | underscores << 34 | is_local << 33 | is_weak << 32 | length;
}

static int outer_and_best_first(const void *left, const void *right)
{
    const candidate *a = left, *b = right;
    if (a->last != b->last)
        return a->last > b->last ? -1 : 1;
    if (a->demerit != b->demerit)
        return a->demerit < b->demerit ? -1 : 1;
    return memcmp(a->name, b->name, a->name_size); /* equal demerits have equal lengths */
}

/* Whether it is the kind of name that programmers give to a function that has another. C++ makes
 * every inline function weak, so a weak name of C++ is not. */
static bool is_second_name(const candidate *symbol)
{
    sym_cursor name = name_of(symbol);
    if (sym_starts_with(name, "_Z") || sym_starts_with(name, "_R"))
        return symbol->binding == SYM_OLD_VERSION;
    return symbol->binding == SYM_OLD_VERSION || symbol->binding == STB_WEAK ||
           sym_starts_with(name, "__") || sym_starts_with(name, "_IO_") ||
           sym_equals(name, "init_module") || sym_equals(name, "cleanup_module");
}

/* Whether two names are one function's: equal but for underscores in front, a suffix such as
 * `.localalias`, or the digit that tells C++'s complete and base constructors or destructors. */
static bool is_respelling(sym_cursor a, sym_cursor b)
{
    bool is_cxx = sym_starts_with(a, "_Z");
    while (sym_take(&a, "_") || sym_take(&b, "_"))
        ;
    for (uint8_t before = 0; sym_left(&a) && sym_left(&b); sym_skip(&b, 1)) {
        bool is_variant = is_cxx && (before == 'C' || before == 'I' || before == 'D') &&
                          sym_peek(a, 0) + sym_peek(b, 0) == '1' + '2';
        if (sym_peek(a, 0) != sym_peek(b, 0) && !is_variant)
            return false;
        before = sym_u8(&a);
    }
    sym_cursor rest = sym_left(&a) ? a : b;
    return !sym_left(&rest) || sym_starts_with(rest, ".") || sym_equals(rest, "64") ||
           sym_equals(rest, "_ifunc");
}

static sym_error add_name(sym_listed_names *list, size_t range, sym_cursor name)
{
    size_t before = list->bytes.length;
    if (list->sizes[range])
        SYM_TRY(sym_vec_append(&list->bytes, SYM_BETWEEN_NAMES, strlen(SYM_BETWEEN_NAMES), 1));
    SYM_TRY(sym_vec_append(&list->bytes, sym_bytes(&name, name.size), name.size, 1));
    list->sizes[range] += (uint32_t)(list->bytes.length - before);
    return list->bytes.length > UINT32_MAX ? SYM_TOO_LARGE : SYM_OK;
}

/* Lists the functions that a linker or compiler folded into one, if there are several. */
static sym_error list_folded(const candidate *ranked, size_t count, sym_chosen_functions *out)
{
    sym_cursor own[MOST_SHOWN + 1] = {name_of(ranked)};
    size_t found = 1;
    for (size_t i = 1; i < count && found <= MOST_SHOWN; i++) {
        bool is_own = !is_second_name(&ranked[i]);
        for (size_t j = 0; is_own && j < found; j++)
            is_own = !is_respelling(own[j], name_of(&ranked[i]));
        if (is_own)
            own[found++] = name_of(&ranked[i]);
    }
    own[MOST_SHOWN] = sym_cursor_over(SYM_MORE_NAMES, strlen(SYM_MORE_NAMES), false);
    for (size_t i = 0; found > 1 && i < found; i++)
        SYM_TRY(add_name(&out->folded, out->count, own[i]));
    return SYM_OK;
}

static sym_error add_range(candidate *ranked, size_t count, sym_chosen_functions *out)
{
    size_t distinct = 1; /* an exported function is in both of ELF's tables */
    for (size_t i = 1; i < count; i++)
        if (outer_and_best_first(&ranked[distinct - 1], &ranked[i]))
            ranked[distinct++] = ranked[i];
    for (size_t i = 0; distinct > 1 && i < distinct; i++)
        SYM_TRY(add_name(&out->aliases, out->count, name_of(&ranked[i])));
    if (distinct > 1 && !is_second_name(ranked))
        SYM_TRY(list_folded(ranked, distinct, out));
    out->row[out->count] = ranked->row;
    out->last[out->count++] = ranked->last;
    return SYM_OK;
}

static sym_error choose_among(candidate *rivals, size_t count, sym_chosen_functions *out)
{
    if (count > 2 || (count == 2 && outer_and_best_first(&rivals[0], &rivals[1]) > 0))
        qsort(rivals, count, sizeof *rivals, outer_and_best_first);
    for (size_t first = 0, end = 0; first < count; first = end) {
        while (end < count && rivals[end].last == rivals[first].last)
            end++;
        SYM_TRY(add_range(rivals + first, end - first, out));
    }
    return SYM_OK;
}

static candidate candidate_of(const sym_functions *f, const sym_strings *names, uint32_t row)
{
    uint64_t start = f->start[row], size = f->size[row];
    sym_cursor name = sym_string_at(names, row);
    return (candidate){
        .start = start,
        /* A range that would wrap ends at the last address. */
        .last = size ? start + SYM_MIN(size - 1, ~start) : SYM_MAX(start, f->reach[row]),
        .demerit = demerit_of(name, f->binding[row]),
        .name = name.data,
        .name_size = (uint32_t)sym_left(&name),
        .row = row,
        .binding = f->binding[row],
        .has_size = size,
    };
}

static sym_error choose(candidate *sorted, size_t count, const uint64_t *boundaries,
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
            if (sorted[i].name_size && (sorted[i].has_size || !is_in_sized))
                sorted[first + kept++] = sorted[i];
        }
        SYM_TRY(choose_among(sorted + first, kept, out));
    }
    return SYM_OK;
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
    sym_error error = choose(sorted, f->count, boundaries, boundary_count, out);
    free(sorted);
    return error;
}
