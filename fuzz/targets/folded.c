#include "scan.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    run_scan(sym_scan_folded, (sym_scan){0}, true, data, size);
    return 0;
}
