/* Both passes of the perf.data scan. The input is a byte of flags, two attrs, and records. */
#include "core/base/cursor.h"
#include "core/scan/perf_data.h"

static void check_captures(const sym_perf_scan *scan, const uint8_t *data, size_t size)
{
    const sym_capture *captures = scan->captures.data;
    for (size_t i = 0; i < scan->captures.length; i++)
        if (captures[i].stack_size &&
            (captures[i].stack < data || captures[i].stack + captures[i].stack_size > data + size))
            abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    sym_cursor c = sym_cursor_over(data, size, false);
    uint8_t flags = sym_u8(&c);
    sym_perf_attr attrs[2];
    for (int i = 0; i < 2; i++) {
        attrs[i] = (sym_perf_attr){.sample_id_all = flags & 2, .sample_type = sym_u32(&c)};
        attrs[i].inherit = flags & 16;
        attrs[i].may_be_off_cpu = flags & 32;
        attrs[i].read_format = sym_u8(&c);
        attrs[i].branch_sample_type = sym_u32(&c);
        attrs[i].user_registers = sym_u64(&c);
    }
    uint64_t starts[3 + SYM_WINDOW] = {0, 2, 3};
    memset(starts + 3, 0xff, SYM_WINDOW * sizeof *starts);
    uint32_t values[3] = {0, 1, SYM_NONE}, buckets[2];
    sym_tree ids = {starts, values, .count = 3, .bucket_count = 1};
    sym_tree_index(&ids, buckets, NULL);

    sym_perf_scan first = {attrs, (flags >> 2) % 3, &ids, flags & 1, .machine = (flags >> 6) % 3};
    sym_perf_scan second = first;
    sym_recorder recorder = {0};
    size_t used[2], left = sym_left(&c);
    const uint8_t *records = sym_bytes(&c, left);
    sym_error error = sym_perf_scan_records(&first, &recorder, records, left, used);
    error |= sym_perf_scan_records(&second, NULL, records, left, used + 1);
    if (!error && (used[0] != used[1] || second.sample_count != recorder.samples.length ||
                   second.captures.length != first.copy_count + first.link_count))
        abort();
    if (!error && !sym_recorder_flush(&recorder) &&
        recorder.stack_nodes.length != recorder.samples.length + recorder.deferred.length)
        abort();
    check_captures(&second, data, size);
    sym_perf_scan_free(&first);
    sym_perf_scan_free(&second);
    sym_recorder_free(&recorder);
    return 0;
}
