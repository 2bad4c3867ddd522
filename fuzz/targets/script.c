#include "core/scan/perf_script.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    sym_script_scan scan = {0};
    sym_recorder recorder = {0};
    size_t whole = size;
    while (whole && data[whole - 1] != '\n')
        whole--;
    if (sym_script_scan_lines(&scan, &recorder, data, whole) == SYM_OK)
        sym_script_scan_end(&scan, &recorder, data + whole, size - whole);
    sym_script_scan_free(&scan);
    sym_recorder_free(&recorder);
    return 0;
}
