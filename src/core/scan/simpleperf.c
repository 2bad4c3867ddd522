/* Layouts follow simpleperf's record_file_format.h. Android is little-endian. */
#include "core/scan/simpleperf.h"

#include "core/base/cursor.h"

enum { LONGEST_NAME = 1 << 16, DSO_DEX_FILE = 3 };

sym_error sym_simpleperf_entries(const uint8_t *data, size_t size, sym_vec *entries)
{
    for (sym_cursor c = sym_cursor_over(data, size, false); sym_left(&c);) {
        sym_cursor entry = sym_part(&c, sym_u32(&c));
        if (c.failed)
            return SYM_MALFORMED;
        if (entries->length == SYM_MOST_EMBEDDED_FILES)
            return SYM_TOO_LARGE;
        SYM_TRY(SYM_PUSH(entries, sym_embedded_entry, entry.position, (uint32_t)sym_left(&entry)));
    }
    return SYM_OK;
}

static uint32_t read_name(sym_cursor *c, uint64_t *start)
{
    *start = c->position;
    size_t size = sym_until(c, 0).size;
    return (uint32_t)SYM_MIN(size, LONGEST_NAME);
}

static sym_error read_file(sym_cursor *c, sym_embedded_file *file, sym_vec *symbols)
{
    file->path_size = read_name(c, &file->path_start);
    file->type = sym_u32(c);
    file->lowest_address = sym_u64(c);
    file->symbol_count = sym_u32(c);
    for (uint32_t i = 0; i < file->symbol_count && !c->failed; i++) {
        if (symbols->length == SYM_MOST_EMBEDDED_SYMBOLS)
            return SYM_TOO_LARGE;
        sym_embedded_symbol symbol = {.address = sym_u64(c)};
        symbol.size = sym_u32(c);
        symbol.name_size = read_name(c, &symbol.name_start);
        SYM_TRY(sym_vec_append(symbols, &symbol, 1, sizeof symbol));
    }
    if (file->type == DSO_DEX_FILE)
        sym_skip_array(c, sym_u32(c), 8); /* where its dex files lie */
    file->lowest_offset = sym_left(c) ? sym_u64(c) : UINT64_MAX;
    if (sym_left(c))
        sym_fail(c);
    return SYM_OK;
}

sym_error sym_simpleperf_files(const uint8_t *data, size_t size, const sym_embedded_entry *entries,
                               size_t count, sym_vec *files, sym_vec *symbols)
{
    for (size_t i = 0; i < count; i++) {
        sym_cursor c = sym_cursor_over(data, size, false);
        sym_seek(&c, entries[i].start);
        sym_narrow(&c, entries[i].size);
        size_t symbols_before = symbols->length;
        sym_embedded_file file = {0};
        SYM_TRY(read_file(&c, &file, symbols));
        if (c.failed)
            symbols->length = symbols_before;
        else
            SYM_TRY(sym_vec_append(files, &file, 1, sizeof file));
    }
    return files->length == count ? SYM_OK : SYM_MALFORMED;
}
