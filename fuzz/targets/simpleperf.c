/* The scan of simpleperf's embedded symbols. */
#include "core/scan/scan.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    for (unsigned is_packed = 0; is_packed < 2; is_packed++) {
        sym_vec messages = {0}, sizes = {0};
        sym_error error = sym_simpleperf_files(data, size, is_packed, &messages, &sizes);
        size_t listed = 0;
        for (size_t i = 0; i < sizes.length; i++)
            listed += SYM_ITEMS(sizes, uint32_t)[i];
        if ((error == SYM_OK || error == SYM_MALFORMED) && listed != messages.length)
            abort();
        sym_vec_free(&messages);
        sym_vec_free(&sizes);
    }
    return 0;
}
