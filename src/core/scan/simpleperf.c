/* Layouts follow simpleperf's record_file_format.h. Android is little-endian. */
#include "core/scan/scan.h"

enum { MOST_FILES = 1 << 20, MOST_SYMBOLS = 1 << 23, DSO_DEX_FILE = 3 };

static sym_error read_file(sym_cursor *c, sym_vec *files, sym_vec *symbols)
{
    size_t symbols_before = symbols->length;
    sym_embedded_file file = {.path_start = c->position};
    file.path_size = sym_until(c, 0).size;
    file.type = sym_u32(c);
    file.lowest_address = sym_u64(c);
    file.symbol_count = sym_u32(c);
    for (uint64_t i = 0; i < file.symbol_count && !c->failed; i++) {
        if (symbols->length == MOST_SYMBOLS)
            return SYM_TOO_LARGE;
        sym_embedded_symbol symbol = {.address = sym_u64(c)};
        symbol.size = sym_u32(c);
        symbol.name_start = c->position;
        symbol.name_size = (uint32_t)sym_until(c, 0).size;
        SYM_TRY(sym_vec_append(symbols, &symbol, 1, sizeof symbol));
    }
    if (file.type == DSO_DEX_FILE)
        sym_skip_array(c, sym_u32(c), 8); /* where its dex files lie */
    file.lowest_offset = sym_left(c) ? sym_u64(c) : UINT64_MAX;
    if (!c->failed && !sym_left(c))
        return sym_vec_append(files, &file, 1, sizeof file);
    symbols->length = symbols_before;
    return SYM_OK;
}

sym_error sym_simpleperf_files(const uint8_t *data, size_t size, sym_vec *entries, sym_vec *files,
                               sym_vec *symbols)
{
    for (sym_cursor c = sym_cursor_over(data, size, false); sym_left(&c);) {
        sym_cursor entry = sym_part(&c, sym_u32(&c));
        if (c.failed)
            return SYM_MALFORMED;
        if (entries->length == MOST_FILES)
            return SYM_TOO_LARGE;
        SYM_TRY(SYM_PUSH(entries, sym_embedded_entry, entry.position, sym_left(&entry)));
        if (files)
            SYM_TRY(read_file(&entry, files, symbols));
    }
    return files && files->length < entries->length ? SYM_MALFORMED : SYM_OK;
}
