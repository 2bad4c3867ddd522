#include "core/scan/gperftools.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    for (unsigned form = 0; form < 4; form++) {
        sym_gperftools_scan scan = {.counts_per_stack = form % 2 ? 2 : 4};
        sym_recorder recorder = {0};
        if (form >= 2)
            sym_gperftools_scan_words(&scan, &recorder, data, size, form % 2 ? 4 : 8, form % 2);
        else if (sym_gperftools_scan_lines(&scan, &recorder, data, size / 2) == SYM_OK)
            sym_gperftools_scan_end(&scan, &recorder, data + size / 2, size - size / 2);
        sym_gperftools_scan_free(&scan);
        sym_recorder_free(&recorder);
    }
    return 0;
}
