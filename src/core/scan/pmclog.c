/* FreeBSD's hwpmc logs, binary or as `pmcstat -R` prints them. A sample has the pmcid as its event,
 * and its record's own time. Up to FreeBSD 11 its tag is the rest of that time, which is alike
 * within one clock tick. All other records are side records. */
#include "core/scan/scan.h"

/* Layouts and names follow FreeBSD's <sys/pmclog.h>. */
enum { PMCLOG_HEADER_MAGIC = 0xee, PMCLOG_TYPE_PCSAMPLE = 4, PMCLOG_TYPE_CALLCHAIN = 16 };
enum { PMC_CC_F_USERSPACE = 1, PMC_CC_F_MULTIPART = 2 };
enum { PMC_CC_MULTIPART_CALLCHAIN = 1, PMC_MULTIPART_HEADER_ENTRIES = 4 };
enum { SHORT_HEADER_SIZE = 12, HEADER_SIZE = 16 };

static void begin_sample(sym_scan *scan, sym_sample sample, bool in_kernel)
{
    scan->sample = sample;
    scan->pmclog.in_sample = true;
    scan->pmclog.in_kernel = in_kernel;
    scan->pmclog.at_return = false;
}

/* A kernel chain can run on into the process with no marker. Where the kernel has the upper half
 * of memory, that is at the first address in the lower half. FreeBSD 12.1 also flags some samples
 * of a process as the kernel's. */
SYM_INLINE sym_error add_address(sym_scan *scan, uint64_t address)
{
    if (!scan->recorder->stack.length) {
        scan->pmclog.leaf = address;
        scan->pmclog.in_kernel &= address >> 63 || !scan->pmclog.has_high_kernel;
    } else if (scan->pmclog.in_kernel) {
        unsigned top_bit = scan->pmclog.leaf >> 32 ? 63 : 31;
        if (scan->pmclog.leaf >> top_bit && !(address >> top_bit))
            scan->pmclog.in_kernel = scan->pmclog.at_return = false;
    }
    sym_site site = {address, SYM_KERNEL_PID, SYM_SITE_KERNEL};
    if (!scan->pmclog.in_kernel)
        site = (sym_site){address, scan->sample.pid < 0 ? SYM_FOREIGN_PID : scan->sample.pid, 0};
    site.flags |= scan->pmclog.at_return ? SYM_SITE_RETURN : 0;
    scan->pmclog.at_return = true;
    return sym_record_frame(scan->recorder, site);
}

static sym_error end_sample(sym_scan *scan)
{
    bool in_sample = scan->pmclog.in_sample;
    scan->pmclog.in_sample = false;
    return in_sample ? sym_record_sample(scan->recorder, scan->sample) : SYM_OK;
}

/* The kernel writes a 64-bit field as two words, the low one first in either byte order. */
SYM_INLINE uint64_t read_address(sym_cursor *c, unsigned width)
{
    uint64_t low = sym_u32(c);
    return width == 8 ? low | (uint64_t)sym_u32(c) << 32 : low;
}

static void skip_payloads(sym_cursor *c, unsigned width)
{
    sym_cursor parts = sym_slice(c, 2 * PMC_MULTIPART_HEADER_ENTRIES);
    while (sym_u8(&parts) > PMC_CC_MULTIPART_CALLCHAIN)
        sym_skip_array(c, sym_u8(&parts), width);
}

static sym_error scan_sample(sym_scan *scan, unsigned type, uint64_t time, uint32_t tick,
                             sym_cursor c)
{
    unsigned width = scan->word_size == 8 ? 8 : 4;
    sym_sample sample = {.time = time, .period = 1, .tid = -1, .cpu = -1, .tag = tick};
    sample.pid = (int32_t)sym_u32(&c);
    sym_cursor addresses;
    bool in_user_mode;
    if (type == PMCLOG_TYPE_PCSAMPLE) {
        addresses = sym_slice(&c, width);
        sample.event = sym_u32(&c);
        in_user_mode = sym_u32(&c);
    } else {
        sample.tid = scan->pmclog.is_short ? -1 : (int32_t)sym_u32(&c);
        sample.event = sym_u32(&c);
        uint32_t flags = sym_u32(&c);
        sample.cpu = (int32_t)(flags >> 16);
        in_user_mode = flags & PMC_CC_F_USERSPACE;
        if (flags & PMC_CC_F_MULTIPART && !scan->pmclog.is_short)
            skip_payloads(&c, width);
        addresses = c;
    }
    if (c.failed) {
        scan->skipped++;
        return SYM_OK;
    }
    begin_sample(scan, sample, !in_user_mode);
    while (sym_left(&addresses) >= width)
        SYM_TRY(add_address(scan, read_address(&addresses, width)));
    return end_sample(scan);
}

sym_error sym_scan_pmclog(sym_scan *scan, const uint8_t *data, size_t size)
{
    sym_cursor c = sym_cursor_over(data, size, scan->big_endian);
    bool is_short = scan->pmclog.is_short;
    for (scan->used = 0; sym_left(&c) >= 4; scan->used = c.position) {
        sym_cursor head = c;
        uint32_t word = sym_u32(&head);
        unsigned magic = word >> 24, type = word >> 16 & 0xff, length = word & 0xffff;
        unsigned header_size = is_short ? SHORT_HEADER_SIZE : HEADER_SIZE;
        if (magic != PMCLOG_HEADER_MAGIC || length % 4 || length < header_size) {
            scan->has_stopped = true;
            break;
        }
        sym_cursor record = sym_slice(&c, length), body = sym_after(record, 4);
        if (c.failed)
            break;
        /* The short header's nanoseconds have lost their top bits, so only its seconds count. */
        uint64_t time = sym_u32(&body);
        uint32_t tick = 0;
        if (is_short)
            tick = sym_u32(&body);
        else
            time = sym_u64(&body);
        if (type == PMCLOG_TYPE_CALLCHAIN || (type == PMCLOG_TYPE_PCSAMPLE && is_short))
            SYM_TRY(scan_sample(scan, type, time, tick, body));
        else if (type < 32 && scan->pmclog.wanted >> type & 1)
            SYM_TRY(sym_keep_side_record(&scan->side_records, scan->recorder, time, record));
    }
    return SYM_OK;
}

SYM_INLINE bool take_hex_word(sym_cursor *c, uint64_t *value)
{
    sym_skip_spaces(c);
    return sym_take_hex_prefix(c) && sym_take_hex(c, value) &&
           (!sym_left(c) || sym_is_space(sym_peek(*c, 0)));
}

static bool take_id_word(sym_cursor *c, int32_t *id)
{
    sym_cursor word = sym_word(c);
    return sym_take_id(&word, id) && !sym_left(&word);
}

/* `callchain PID PMCID CPU COUNT MODE`, or `sample PMCID PID ADDRESS MODE` */
static sym_error sample_line(sym_scan *scan, sym_cursor c, bool is_chain, uint64_t time)
{
    sym_sample sample = {.time = time, .period = 1, .tid = -1, .cpu = -1};
    uint64_t pmcid, address = 0;
    int32_t count = 0;
    bool is_whole = is_chain ? take_id_word(&c, &sample.pid) && take_hex_word(&c, &pmcid) &&
                                   take_id_word(&c, &sample.cpu) && take_id_word(&c, &count)
                             : take_hex_word(&c, &pmcid) && take_id_word(&c, &sample.pid) &&
                                   take_hex_word(&c, &address);
    if (!is_whole)
        return SYM_MALFORMED;
    sym_cursor mode = sym_word(&c);
    if (!sym_equals(mode, "s") && !sym_equals(mode, "u"))
        return SYM_MALFORMED;
    sample.event = (uint32_t)pmcid;
    begin_sample(scan, sample, sym_equals(mode, "s"));
    scan->pmclog.announced = (uint32_t)count;
    return is_chain ? SYM_OK : add_address(scan, address);
}

SYM_INLINE sym_error scan_line(sym_scan *scan, sym_cursor line)
{
    sym_cursor rest = line, keyword = sym_word(&rest);
    uint64_t time, address;
    if (sym_is_number(keyword, 10, &time)) { /* one fork starts each line with the cycle counter */
        line = rest;
        keyword = sym_word(&rest);
    } else {
        time = 0;
    }
    if (sym_equals(keyword, "...")) {
        scan->pmclog.last_line_size = sym_left(&line);
        bool is_frame = scan->pmclog.in_sample && take_hex_word(&rest, &address);
        return is_frame ? add_address(scan, address) : SYM_MALFORMED;
    }
    if (sym_starts_with(keyword, "ibs-") || sym_starts_with(keyword, "IBS")) {
        scan->pmclog.announced = 0; /* a multipart sample's count is not that of its addresses */
        return SYM_OK;
    }
    if (!sym_left(&keyword))
        return SYM_OK;
    bool is_sample = sym_equals(keyword, "callchain") || sym_equals(keyword, "sample");
    if (is_sample || scan->recorder->stack.length >= scan->pmclog.announced)
        SYM_TRY(end_sample(scan));
    if (is_sample)
        return sample_line(scan, rest, sym_equals(keyword, "callchain"), time);
    if (sym_equals(keyword, "cswval") || sym_equals(keyword, "unknown"))
        return SYM_OK; /* numerous, and of no use here */
    if (sym_equals(keyword, "map-in") && sym_equals(sym_word(&rest), "-1"))
        scan->pmclog.has_high_kernel |= take_hex_word(&rest, &address) && address >> 63;
    return sym_keep_side_record(&scan->side_records, scan->recorder, time, line);
}

/* Brings the recorder's sites up to date, with those of the stack being read. */
static sym_error record_sites(sym_recorder *recorder)
{
    SYM_TRY(sym_recorder_flush(recorder));
    uint32_t number;
    for (size_t i = 0; i < recorder->stack.length; i++)
        SYM_TRY(sym_record_site(recorder, SYM_ITEMS(recorder->stack, sym_site)[i], &number));
    return SYM_OK;
}

/* A sample that is cut short is left out. */
static sym_error scan_last_line(sym_scan *scan, sym_cursor line)
{
    sym_recorder *recorder = scan->recorder;
    SYM_TRY(record_sites(recorder));
    size_t sites = recorder->sites.length, line_size = scan->pmclog.last_line_size;
    sym_error error = scan_line(scan, line);
    if (error && error != SYM_MALFORMED)
        return error;
    SYM_TRY(record_sites(recorder));
    /* With no newline, an address that is new and shorter than the one before has lost digits. */
    bool lost_digits = recorder->sites.length > sites && scan->pmclog.last_line_size < line_size;
    if (scan->pmclog.in_sample && (lost_digits || recorder->stack.length < scan->pmclog.announced))
        return SYM_MALFORMED;
    SYM_TRY(end_sample(scan));
    return error;
}

sym_error sym_scan_pmcstat_text(sym_scan *scan, const uint8_t *data, size_t size)
{
    return sym_scan_lines(scan, data, size, scan_line, scan_last_line);
}
