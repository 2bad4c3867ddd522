#include "core/scan/scan.h"

typedef sym_error format_scan(sym_scan *scan, const uint8_t *data, size_t size);

/* Scans the data in two parts as Python does, and then, if it is text, its last line. */
static void run_scan(format_scan *format, sym_scan scan, bool is_text, const uint8_t *data,
                     size_t size)
{
    sym_recorder recorder = {0};
    scan.recorder = &recorder;
    sym_error error = format(&scan, data, size / 2);
    size_t used = scan.used;
    if (!error)
        error = format(&scan, data + used, size - used);
    used += scan.used;
    if (!error && used > size)
        abort();
    scan.is_last_line = true;
    if (!error && is_text)
        format(&scan, data + used, size - used);
    sym_scan_free(&scan);
    sym_recorder_free(&recorder);
}
