/* perf's table of build-ids, after a byte that chooses the byte order. */
#include "core/scan/perf_data.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!size)
        return 0;
    sym_vec entries = {0}, paths = {0};
    if (sym_perf_build_ids(data + 1, size - 1, data[0] & 1, &entries, &paths) != SYM_NO_MEMORY) {
        size_t path_count = 0;
        for (size_t i = 0; i < paths.length; i++)
            path_count += !SYM_ITEMS(paths, uint8_t)[i];
        for (size_t i = 0; i < entries.length; i++)
            if (SYM_ITEMS(entries, sym_perf_build_id)[i].id_end >= size)
                abort();
        if (path_count != entries.length)
            abort();
    }
    sym_vec_free(&entries);
    sym_vec_free(&paths);
    return 0;
}
