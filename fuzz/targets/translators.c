/* The scans of DynamoRIO's logs, the matching of a trace to its origins, and QEMU's names. */
#include "core/scan/dynamorio.h"
#include "core/scan/jit_files.h"

static void check_and_free(sym_vec *found, bool needs_origin)
{
    const sym_translation *ranges = found->data;
    for (size_t i = 0; i < found->length; i++)
        if (ranges[i].first > ranges[i].last || (needs_origin && !ranges[i].origin))
            abort();
    sym_vec_free(found);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    sym_dynamorio_log traces = {0}, samples = {0};
    sym_trace_dump_scan(data, size, &traces);
    check_and_free(&traces.ranges, true);
    for (size_t i = 0; i < traces.listings.length; i++)
        if (SYM_ITEMS(traces.listings, uint64_t)[i] > size)
            abort();
    sym_vec_free(&traces.listings);
    sym_pc_samples_scan(data, size, &samples);
    check_and_free(&samples.ranges, false);
    check_and_free(&samples.sampled_traces, false);

    uint64_t guest;
    sym_guest_addresses(&(sym_strings){data, size, &(uint64_t){0}, &(uint32_t){size}, 1}, &guest);
    return 0;
}
