/* Two levels of the lookup core: a tree of functions for each section, and a tree of rows for
 * each function that a stack has reached. */
#include <stdatomic.h>

#include "core/unwind/cfi_entry.h"
#include "_lookup.h"

enum { MOST_FUNCTIONS = 1 << 23, MOST_ROW_BYTES = 256 << 20 };

typedef struct {
    sym_tree tree; /* of offsets in `rows` */
    sym_vec rows;
} compiled_function;

typedef struct {
    sym_cfi_section section;
    sym_tree tree;   /* of function numbers */
    sym_vec offsets; /* uint64: each function's FDE */
    _Atomic(compiled_function *) *compiled;
} indexed_section;

struct sym_cfi {
    atomic_size_t row_bytes;
    size_t count;
    indexed_section sections[];
};

/* Makes a tree that owns the two arrays, even if it fails, or if `error` says that they did. */
static sym_error build_tree(sym_tree *tree, sym_vec starts, sym_vec values, sym_error error)
{
    for (int i = 0; i < SYM_WINDOW && !error; i++)
        error = SYM_PUSH(&starts, uint64_t, UINT64_MAX);
    uint32_t count = (uint32_t)values.length;
    *tree = (sym_tree){starts.data, values.data, .count = count, .bucket_count = count / 4 + 1};
    SYM_TRY(error);
    uint32_t *buckets = SYM_ARRAY(uint32_t, tree->bucket_count + (size_t)1);
    if (!buckets)
        return SYM_NO_MEMORY;
    sym_tree_index(tree, buckets, NULL);
    return SYM_OK;
}

static void free_tree(sym_tree *tree)
{
    free((void *)tree->starts);
    free((void *)tree->values);
    free((void *)tree->buckets);
}

static void free_function(compiled_function *function)
{
    if (function) {
        free_tree(&function->tree);
        sym_vec_free(&function->rows);
        free(function);
    }
}

static sym_cursor section_cursor(const sym_cfi_section *section)
{
    return sym_cursor_over(section->data, section->size, section->big_endian);
}

static sym_error list_functions(indexed_section *index, sym_vec *firsts, sym_vec *lasts)
{
    for (sym_cursor c = section_cursor(&index->section); sym_left(&c);) {
        uint64_t offset = c.position;
        sym_fde fde;
        if (!sym_fde_read(&index->section, &c, &fde))
            continue;
        if (firsts->length == MOST_FUNCTIONS)
            return SYM_TOO_LARGE;
        SYM_TRY(SYM_PUSH(firsts, uint64_t, fde.first));
        SYM_TRY(SYM_PUSH(lasts, uint64_t, fde.last));
        SYM_TRY(SYM_PUSH(&index->offsets, uint64_t, offset));
    }
    index->compiled = calloc(firsts->length + 1, sizeof *index->compiled);
    return index->compiled ? SYM_OK : SYM_NO_MEMORY;
}

static sym_error index_section(indexed_section *index)
{
    sym_vec firsts = {0}, lasts = {0}, starts = {0}, owners = {0};
    sym_error error = list_functions(index, &firsts, &lasts);
    if (!error)
        error = sym_tree_flatten(firsts.data, lasts.data, firsts.length, &starts, &owners, NULL);
    sym_vec_free(&firsts);
    sym_vec_free(&lasts);
    return build_tree(&index->tree, starts, owners, error);
}

sym_error sym_cfi_open(const sym_cfi_section *sections, size_t count, sym_cfi **out)
{
    sym_cfi *cfi = calloc(1, sizeof *cfi + count * sizeof *cfi->sections);
    if (!cfi)
        return SYM_NO_MEMORY;
    cfi->count = count;
    for (size_t i = 0; i < count; i++) {
        cfi->sections[i].section = sections[i];
        sym_error error = index_section(&cfi->sections[i]);
        if (error) {
            sym_cfi_free(cfi);
            return error;
        }
    }
    *out = cfi;
    return SYM_OK;
}

void sym_cfi_free(sym_cfi *cfi)
{
    for (indexed_section *index = cfi->sections; index < cfi->sections + cfi->count; index++) {
        for (size_t i = 0; index->compiled && i < index->offsets.length; i++)
            free_function(index->compiled[i]);
        free(index->compiled);
        free_tree(&index->tree);
        sym_vec_free(&index->offsets);
    }
    free(cfi);
}

/* Two threads may compile one function at once. The first to finish publishes its rows, so there
 * is no lock for a fork to inherit. */
static sym_error compile(sym_cfi *cfi, indexed_section *index, uint32_t number)
{
    compiled_function *function = calloc(1, sizeof *function), *none = NULL;
    if (!function)
        return SYM_NO_MEMORY;
    sym_cursor c = section_cursor(&index->section);
    sym_seek(&c, SYM_ITEMS(index->offsets, uint64_t)[number]);
    sym_fde fde;
    sym_fde_read(&index->section, &c, &fde); /* sound, since it was listed */
    size_t spent = cfi->row_bytes, room = MOST_ROW_BYTES - SYM_MIN(spent, MOST_ROW_BYTES);
    sym_vec starts = {0}, offsets = {0};
    sym_error error = sym_fde_compile(&index->section, &fde, room, &starts, &offsets,
                                      &function->rows);
    error = build_tree(&function->tree, starts, offsets, error);
    if (!error && atomic_compare_exchange_strong(&index->compiled[number], &none, function))
        cfi->row_bytes += function->rows.capacity;
    else
        free_function(function);
    return error;
}

static uint32_t value_at(const sym_tree *tree, uint64_t address)
{
    return tree->values[sym_tree_segment(tree, address)];
}

sym_error sym_cfi_find(sym_cfi *cfi, uint64_t link_address, const sym_cfi_row **row)
{
    *row = NULL;
    for (size_t i = 0; i < cfi->count && !*row; i++) {
        indexed_section *index = &cfi->sections[i];
        uint32_t number = value_at(&index->tree, link_address);
        if (number == SYM_NONE)
            continue;
        if (!index->compiled[number])
            SYM_TRY(compile(cfi, index, number));
        const compiled_function *function = index->compiled[number];
        *row = (const sym_cfi_row *)(SYM_ITEMS(function->rows, uint8_t) +
                                     value_at(&function->tree, link_address));
    }
    return SYM_OK;
}

uint64_t sym_cfi_range_start(const sym_cfi *cfi, uint64_t link_address)
{
    uint64_t start = 0;
    for (size_t i = 0; i < cfi->count; i++) {
        const sym_tree *tree = &cfi->sections[i].tree;
        uint64_t segment_start = tree->starts[sym_tree_segment(tree, link_address)];
        start = SYM_MAX(start, segment_start);
    }
    return start;
}
