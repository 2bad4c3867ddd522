/* The scans of DynamoRIO's logs, the matching of a trace to its origins, and QEMU's names. */
#include "core/scan/dynamorio.h"
#include "core/scan/jit_files.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    sym_vec found = {0};
    sym_trace_counts counts = {0};
    sym_trace_dump_scan(data, size, &found, &counts);
    const sym_translation *ranges = found.data;
    for (size_t i = 0; i < found.length; i++)
        if (ranges[i].first > ranges[i].last || !ranges[i].origin)
            abort();
    sym_vec_free(&found);

    size_t damaged = 0;
    sym_pc_samples_scan(data, size, &found, &damaged);
    const sym_cache_sample *samples = found.data;
    for (size_t i = 0; i < found.length; i++)
        if (samples[i].offset > samples[i].address)
            abort();
    sym_vec_free(&found);

    uint64_t guest;
    sym_guest_addresses(&(sym_strings){data, size, &(uint64_t){0}, &(uint32_t){size}, 1}, &guest);
    return 0;
}
