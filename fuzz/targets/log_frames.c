#include "core/scan/log_frames.h"

/* The frames must lie in order within the text, or splicing in their names would lose bytes. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    sym_log_scan scan = {0};
    sym_log_scan_lines(&scan, data, size);
    uint64_t end = 0;
    for (size_t i = 0; i < scan.frames.length; i++) {
        sym_log_frame frame = SYM_ITEMS(scan.frames, sym_log_frame)[i];
        if (frame.place < end || (end = frame.place + frame.replaced) > size)
            abort();
    }
    sym_log_scan_free(&scan);
    return 0;
}
