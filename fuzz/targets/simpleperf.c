/* The scan of simpleperf's embedded symbols. */
#include "core/scan/scan.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    sym_vec entries = {0}, files = {0}, symbols = {0};
    sym_error error = sym_simpleperf_files(data, size, &entries, &files, &symbols);
    size_t listed = 0;
    for (size_t i = 0; i < files.length; i++)
        listed += SYM_ITEMS(files, sym_embedded_file)[i].symbol_count;
    if ((error == SYM_OK || error == SYM_MALFORMED) && listed != symbols.length)
        abort();
    sym_vec_free(&entries);
    sym_vec_free(&files);
    sym_vec_free(&symbols);
    return 0;
}
