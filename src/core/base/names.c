#include "core/base/names.h"

#include "core/base/words.h"

/* The strings that were copied so far, so that a long one is read once however often it is used. */
typedef struct {
    sym_interner *texts;
    sym_interner sources; /* two uint32 each: a table, and a string's index there */
    sym_vec ids;          /* uint32: for each source, its number in `texts` */
} copied_strings;

static sym_error copy_string(copied_strings *copied, uint32_t table_id, const sym_strings *strings,
                             uint32_t index, uint32_t *id)
{
    uint32_t source[] = {table_id, index}, number;
    SYM_TRY(sym_intern(&copied->sources, source, sizeof source, &number));
    if (number < copied->ids.length) {
        *id = SYM_ITEMS(copied->ids, uint32_t)[number];
        return SYM_OK;
    }
    sym_cursor text = sym_string_at(strings, index);
    if (text.failed)
        return SYM_MALFORMED;
    SYM_TRY(sym_intern_text(copied->texts, text, id));
    return SYM_PUSH(&copied->ids, uint32_t, *id);
}

typedef struct {
    copied_strings raw_names, files;
    sym_gathered_names *out;
} gatherer;

static sym_error copy_frame(gatherer *g, uint32_t table_id, const sym_names *table, uint32_t frame)
{
    if (frame >= table->frame_count)
        return SYM_MALFORMED;
    struct {
        uint32_t function, file, line;
    } copy = {.line = table->line[frame]};
    uint32_t function = table->function[frame], file = table->file[frame], id;
    SYM_TRY(copy_string(&g->raw_names, table_id, &table->raw_names, function, &copy.function));
    SYM_TRY(copy_string(&g->files, table_id, &table->files, file, &copy.file));
    SYM_TRY(sym_intern(&g->out->frames, &copy, sizeof copy, &id));
    return SYM_PUSH(&g->out->items, uint32_t, id);
}

static sym_error copy_row(gatherer *g, uint32_t table_id, const sym_names *table, uint32_t row,
                          uint32_t *length, uint64_t *start)
{
    if (row >= table->chains.rows)
        return SYM_MALFORMED;
    uint64_t first = table->chains.starts[row], end = table->chains.starts[row + 1];
    for (uint64_t item = first; item < end; item++)
        SYM_TRY(copy_frame(g, table_id, table, table->chains.items[item]));
    *length = (uint32_t)(end - first);
    *start = table->starts ? table->starts[row] : UINT64_MAX;
    return SYM_OK;
}

static void free_copied(copied_strings *copied)
{
    sym_interner_free(&copied->sources);
    sym_vec_free(&copied->ids);
}

sym_error sym_names_gather(sym_names *const *tables, size_t table_count, const uint32_t *table_ids,
                           const uint32_t *rows, size_t count, uint32_t *lengths, uint64_t *starts,
                           sym_gathered_names *out)
{
    gatherer g = {.raw_names.texts = &out->raw_names, .files.texts = &out->files, .out = out};
    sym_error error = SYM_OK;
    for (size_t i = 0; !error && i < count; i++) {
        uint32_t id = table_ids[i];
        if (id < table_count)
            error = copy_row(&g, id, tables[id], rows[i], &lengths[i], &starts[i]);
        else
            error = SYM_MALFORMED;
    }
    free_copied(&g.raw_names);
    free_copied(&g.files);
    return error;
}

void sym_gathered_names_free(sym_gathered_names *names)
{
    sym_interner_free(&names->raw_names);
    sym_interner_free(&names->files);
    sym_interner_free(&names->frames);
    sym_vec_free(&names->items);
}
