/* The scan of simpleperf's embedded symbols. */
#include "core/scan/simpleperf.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    sym_vec entries = {0}, files = {0}, symbols = {0};
    sym_simpleperf_entries(data, size, &entries);
    sym_error error = sym_simpleperf_files(data, size, entries.data, entries.length, &files,
                                           &symbols);
    size_t listed = 0;
    for (size_t i = 0; i < files.length; i++) {
        sym_embedded_file file = SYM_ITEMS(files, sym_embedded_file)[i];
        listed += file.symbol_count;
        if (file.path_start + file.path_size > size)
            abort();
    }
    for (size_t i = 0; i < symbols.length && error != SYM_NO_MEMORY; i++) {
        sym_embedded_symbol symbol = SYM_ITEMS(symbols, sym_embedded_symbol)[i];
        if (listed != symbols.length || symbol.name_start + symbol.name_size > size)
            abort();
    }
    sym_vec_free(&entries);
    sym_vec_free(&files);
    sym_vec_free(&symbols);
    return 0;
}
