/* The first byte chooses text, or a binary layout. */
#include "scan.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!size)
        return 0;
    sym_scan scan = {.big_endian = data[0] & 1,
                     .word_size = data[0] & 4 ? 4 : 8,
                     .pmclog = {.is_short = data[0] & 2, .wanted = UINT32_MAX}};
    bool is_text = data[0] & 8;
    run_scan(is_text ? sym_scan_pmcstat_text : sym_scan_pmclog, scan, is_text, data + 1, size - 1);
    return 0;
}
