#include "core/scan/counted.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    sym_counted_scan scan = {0};
    sym_recorder recorder = {0};
    if (sym_counted_scan_lines(&scan, &recorder, data, size / 2) == SYM_OK)
        sym_counted_scan_end(&scan, &recorder, data + size / 2, size - size / 2);
    sym_counted_scan_free(&scan);
    sym_recorder_free(&recorder);
    return 0;
}
