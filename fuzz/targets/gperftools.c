#include "scan.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    for (unsigned form = 0; form < 2; form++) {
        sym_scan scan = {.word_size = form ? 4 : 8, .big_endian = form, .gperftools.is_heap = form};
        run_scan(sym_scan_gperftools_text, scan, true, data, size);
        run_scan(sym_scan_gperftools_cpu, scan, false, data, size);
    }
    return 0;
}
