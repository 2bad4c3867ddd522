/* The first byte chooses text, or a binary layout. */
#include "core/scan/pmclog.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!size)
        return 0;
    sym_pmclog_scan scan = {
        .big_endian = data[0] & 1, .is_short = data[0] & 2, .width = data[0] & 4 ? 4 : 8,
        .wanted = UINT32_MAX};
    sym_recorder recorder = {0};
    size_t used;
    if (!(data[0] & 8))
        sym_pmclog_scan_records(&scan, &recorder, data + 1, size - 1, &used);
    else if (sym_pmclog_scan_lines(&scan, &recorder, data + 1, size / 2) == SYM_OK)
        sym_pmclog_scan_end(&scan, &recorder, data + 1 + size / 2, size - 1 - size / 2);
    sym_pmclog_scan_free(&scan);
    sym_recorder_free(&recorder);
    return 0;
}
