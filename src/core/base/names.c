#include "core/base/names.h"

#include "core/base/words.h"

/* The table that rows are being copied from. For each of its frames and strings, these arrays hold
 * the number of its copy plus one, or 0. So each is read once, however many rows have it. */
typedef struct {
    const sym_names *table;
    uint32_t *frames, *raw_names, *files;
    uint64_t aliases_start; /* where the aliases that were last copied lie */
    uint32_t aliases_copy;
} source;

/* The three arrays share one allocation, which `frames` points to. */
static sym_error begin_table(source *from, const sym_names *table)
{
    free(from->frames);
    size_t count = table->frame_count + table->raw_names.count + table->files.count;
    *from = (source){.table = table, .frames = SYM_ARRAY(uint32_t, count)};
    if (!from->frames)
        return SYM_NO_MEMORY;
    from->raw_names = from->frames + table->frame_count;
    from->files = from->raw_names + table->raw_names.count;
    return SYM_OK;
}

static sym_error add_string(sym_cursor text, sym_interner *out, uint32_t *copy)
{
    uint32_t id;
    SYM_TRY(text.failed ? SYM_MALFORMED : sym_intern_text(out, text, &id));
    *copy = id + 1;
    return SYM_OK;
}

static sym_error copy_string(const sym_strings *strings, uint32_t index, uint32_t *copies,
                             sym_interner *out, uint32_t *id)
{
    if (index >= strings->count)
        return SYM_MALFORMED;
    if (!copies[index])
        SYM_TRY(add_string(sym_string_at(strings, index), out, &copies[index]));
    *id = copies[index] - 1;
    return SYM_OK;
}

static sym_error copy_frame(source *from, uint32_t frame, sym_gathered_names *out)
{
    const sym_names *table = from->table;
    if (frame >= table->frame_count)
        return SYM_MALFORMED;
    if (!from->frames[frame]) {
        uint32_t function, file, id;
        SYM_TRY(copy_string(&table->raw_names, table->function[frame], from->raw_names,
                            &out->raw_names, &function));
        SYM_TRY(copy_string(&table->files, table->file[frame], from->files, &out->files, &file));
        uint32_t copy[] = {function, file, table->line[frame],
                           table->column ? table->column[frame] : 0,
                           table->start_line ? table->start_line[frame] : 0};
        SYM_TRY(sym_intern(&out->frames, copy, sizeof copy, &id));
        from->frames[frame] = id + 1;
    }
    return SYM_PUSH(&out->items, uint32_t, from->frames[frame] - 1);
}

static sym_error copy_aliases(source *from, uint32_t row, sym_gathered_names *out)
{
    const sym_strings *aliases = &from->table->aliases;
    if (row >= aliases->count || !aliases->sizes[row])
        return SYM_PUSH(&out->row_aliases, uint32_t, 0);
    if (!from->aliases_copy || from->aliases_start != aliases->starts[row])
        SYM_TRY(add_string(sym_string_at(aliases, row), &out->aliases, &from->aliases_copy));
    from->aliases_start = aliases->starts[row];
    return SYM_PUSH(&out->row_aliases, uint32_t, from->aliases_copy);
}

static sym_error copy_row(source *from, const sym_names *table, uint32_t row, uint32_t *length,
                          uint64_t *start, uint64_t *size, sym_gathered_names *out)
{
    if (row >= table->chains.rows)
        return SYM_MALFORMED;
    if (from->table != table)
        SYM_TRY(begin_table(from, table));
    uint64_t first = table->chains.starts[row], end = table->chains.starts[row + 1];
    for (uint64_t item = first; item < end; item++)
        SYM_TRY(copy_frame(from, table->chains.items[item], out));
    *length = (uint32_t)(end - first);
    *start = table->starts ? table->starts[row] : UINT64_MAX;
    *size = table->sizes ? table->sizes[row] : 0;
    return copy_aliases(from, row, out);
}

sym_error sym_names_gather(sym_names *const *tables, size_t table_count, const uint32_t *table_ids,
                           const uint32_t *rows, size_t count, uint32_t *lengths, uint64_t *starts,
                           uint64_t *sizes, sym_gathered_names *out)
{
    source from = {0};
    out->raw_names.expected = out->frames.expected = count;
    sym_error error = SYM_OK;
    for (size_t i = 0; !error && i < count; i++) {
        if (table_ids[i] < table_count)
            error = copy_row(&from, tables[table_ids[i]], rows[i], &lengths[i], &starts[i],
                             &sizes[i], out);
        else
            error = SYM_MALFORMED;
    }
    free(from.frames);
    return error;
}

void sym_gathered_names_free(sym_gathered_names *names)
{
    sym_interner_free(&names->raw_names);
    sym_interner_free(&names->files);
    sym_interner_free(&names->aliases);
    sym_interner_free(&names->frames);
    sym_vec_free(&names->items);
    sym_vec_free(&names->row_aliases);
}
