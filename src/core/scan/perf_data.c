#include "core/scan/perf_data.h"

#include "core/base/cursor.h"
#include "core/scan/perf_event.h"

enum { FRAMES_AT_ONCE = 64, MOST_COUNTERS = 128 };
enum { FORMAT_TIMES = PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING };
enum { FIRST_IMPLAUSIBLE_TYPE = 256 };

/* The kernel has the upper half of a 64-bit address space. */
#define KERNEL_ADDRESS_BIT 63

/* The size of those 8-byte `fields` that `present` has. */
static uint64_t size_of(uint64_t present, uint64_t fields)
{
    return 8 * (uint64_t)__builtin_popcountll(present & fields);
}

/* perf gives the records that it invents id 0. */
static uint32_t event_of(const sym_perf_scan *scan, uint64_t id)
{
    return id ? scan->ids->values[sym_tree_segment(scan->ids, id)] : 0;
}

/* The attr of a record with an id `position` bytes in, or NULL. */
static const sym_perf_attr *attr_at(const sym_perf_scan *scan, sym_cursor body, uint64_t position)
{
    if (scan->attr_count == 1 ||
        !(scan->attrs->sample_type & (PERF_SAMPLE_ID | PERF_SAMPLE_IDENTIFIER)))
        return scan->attrs;
    sym_seek(&body, position);
    uint32_t index = event_of(scan, sym_u64(&body));
    return index < scan->attr_count ? &scan->attrs[index] : NULL;
}

/* What a record's trailing sample_id says. */
typedef struct {
    int32_t pid, tid;
    uint64_t time;
} sample_id;

static sample_id read_sample_id(const sym_perf_scan *scan, sym_cursor body)
{
    sample_id found = {0};
    if (!scan->attr_count || !scan->attrs->sample_id_all)
        return found;
    uint64_t type = scan->attrs->sample_type;
    uint64_t after_id = type & PERF_SAMPLE_IDENTIFIER ? 0 : PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU;
    const sym_perf_attr *attr = attr_at(scan, body, body.size - size_of(type, after_id) - 8);
    type = attr ? attr->sample_type : type;
    uint64_t fields = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_CPU |
                      PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_IDENTIFIER;
    sym_seek(&body, body.size - size_of(type, fields));
    if (type & PERF_SAMPLE_TID) {
        found.pid = (int32_t)sym_u32(&body);
        found.tid = (int32_t)sym_u32(&body);
    }
    found.time = type & PERF_SAMPLE_TIME ? sym_u64(&body) : 0;
    return found;
}

static sym_site site_in(unsigned mode, int32_t pid, uint64_t address)
{
    if (mode == PERF_RECORD_MISC_KERNEL)
        return (sym_site){address, SYM_KERNEL_PID, SYM_SITE_KERNEL};
    return (sym_site){address, mode > PERF_RECORD_MISC_USER || pid < 0 ? SYM_FOREIGN_PID : pid, 0};
}

/* A guest's frames count as the hypervisor's: neither has mappings here. */
static unsigned mode_of_context(uint64_t context)
{
    if (context == PERF_CONTEXT_KERNEL)
        return PERF_RECORD_MISC_KERNEL;
    return context == PERF_CONTEXT_USER ? PERF_RECORD_MISC_USER : PERF_RECORD_MISC_HYPERVISOR;
}

static sym_cursor read_array(sym_cursor *c, uint64_t count, uint64_t element_size)
{
    return sym_slice(c, count > SIZE_MAX / element_size ? UINT64_MAX : count * element_size);
}

typedef struct {
    sym_sample sample;
    unsigned mode;
    bool has_ip, has_cookie;
    uint64_t ip, cookie;
    sym_cursor counters; /* a value, an id and perhaps more for each */
    sym_cursor chain;
    sym_cursor calls; /* an LBR call stack: from, to and flags of each call, innermost first */
    uint64_t abi;     /* of the user registers; none in a kernel thread */
    sym_cursor registers, stack;
    bool is_all_stack;
} parsed_sample;

/* A group's times come before its counters; a lone counter's lie between its value and its id. */
static uint64_t times_within_counter(uint64_t format)
{
    return format & PERF_FORMAT_GROUP ? 0 : size_of(format, FORMAT_TIMES);
}

static sym_cursor read_counters(sym_cursor *c, uint64_t format)
{
    uint64_t count = format & PERF_FORMAT_GROUP ? sym_u64(c) : 1;
    uint64_t times = times_within_counter(format);
    sym_skip(c, size_of(format, FORMAT_TIMES) - times);
    if (count > MOST_COUNTERS)
        sym_fail(c);
    return read_array(c, count, 8 + times + size_of(format, PERF_FORMAT_ID | PERF_FORMAT_LOST));
}

static void parse_capture(const sym_perf_attr *attr, sym_cursor *c, parsed_sample *p)
{
    p->abi = sym_u64(c);
    p->registers = sym_slice(c, p->abi ? size_of(attr->user_registers, UINT64_MAX) : 0);
    if (p->abi != PERF_SAMPLE_REGS_ABI_64)
        return;
    sym_cursor room = sym_slice(c, sym_u64(c));
    uint64_t filled = room.size ? sym_u64(c) : 0;
    p->stack = sym_slice(&room, filled);
    p->is_all_stack = !filled || filled < room.size;
}

/* Reads up to the user stack. Nothing after that bears on names. */
static void parse_sample(const sym_perf_attr *attr, sym_cursor *c, parsed_sample *p)
{
    uint64_t type = attr->sample_type;
    sym_skip(c, size_of(type, PERF_SAMPLE_IDENTIFIER));
    if ((p->has_ip = type & PERF_SAMPLE_IP))
        p->ip = sym_u64(c);
    p->sample.pid = type & PERF_SAMPLE_TID ? (int32_t)sym_u32(c) : -1;
    p->sample.tid = type & PERF_SAMPLE_TID ? (int32_t)sym_u32(c) : -1;
    p->sample.time = type & PERF_SAMPLE_TIME ? sym_u64(c) : 0;
    sym_skip(c, size_of(type, PERF_SAMPLE_ADDR | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID));
    p->sample.cpu = type & PERF_SAMPLE_CPU ? (int32_t)sym_u32(c) : -1;
    sym_skip(c, type & PERF_SAMPLE_CPU ? 4 : 0);
    p->sample.period = type & PERF_SAMPLE_PERIOD ? sym_u64(c) : attr->period;
    if (type & PERF_SAMPLE_READ)
        p->counters = read_counters(c, attr->read_format);
    p->chain = read_array(c, type & PERF_SAMPLE_CALLCHAIN ? sym_u64(c) : 0, 8);
    if (type & PERF_SAMPLE_RAW)
        sym_skip(c, sym_u32(c));
    if (type & PERF_SAMPLE_BRANCH_STACK) {
        uint64_t branches = sym_u64(c);
        sym_skip(c, size_of(attr->branch_sample_type, PERF_SAMPLE_BRANCH_HW_INDEX));
        sym_cursor entries = read_array(c, branches, PERF_BRANCH_ENTRY_SIZE);
        if (attr->branch_sample_type & PERF_SAMPLE_BRANCH_CALL_STACK)
            p->calls = entries;
        sym_skip_array(c, branches, size_of(attr->branch_sample_type, PERF_SAMPLE_BRANCH_COUNTERS));
    }
    if (type & PERF_SAMPLE_REGS_USER && type & PERF_SAMPLE_STACK_USER)
        parse_capture(attr, c, p);
}

/* How many addresses at the outer end of a chain are the last chain's outermost callers. */
static size_t shared_callers(const sym_perf_callers *last, sym_cursor chain)
{
    size_t shared = 0, most = SYM_MIN(last->count, chain.size / 8);
    for (; shared < most; shared++) {
        sym_seek(&chain, chain.size - 8 * (shared + 1));
        if (sym_u64(&chain) != last->addresses[shared])
            break;
    }
    return shared;
}

/* The stack being read ends with `count` callers in one context, of which `shared` are known. */
static void remember_callers(sym_perf_callers *last, const sym_recorder *recorder, size_t count,
                             size_t shared)
{
    const uint32_t *stack = recorder->stack.data;
    last->count = SYM_MIN(count, SYM_PERF_REMEMBERED);
    for (size_t i = shared; i < last->count; i++) {
        last->numbers[i] = stack[recorder->stack.length - 1 - i];
        last->context = SYM_ITEMS(recorder->sites, sym_site)[last->numbers[i]];
        last->addresses[i] = last->context.address;
    }
}

static sym_error repeat_callers(const sym_perf_callers *last, sym_recorder *recorder, size_t count)
{
    uint32_t *numbers = sym_vec_extend(&recorder->stack, count, sizeof *numbers);
    for (size_t i = 0; numbers && i < count; i++)
        numbers[i] = last->numbers[count - 1 - i];
    return numbers ? SYM_OK : SYM_NO_MEMORY;
}

/* The sample's own address leads. The first address of each context is where that context was
 * interrupted, so it is no return address, and in the sample's own context it repeats the
 * leader. A thread's outer callers seldom change between samples, and are not sought again. */
static sym_error record_chain(sym_perf_callers *last, sym_recorder *recorder, parsed_sample *p)
{
    sym_cursor chain = p->chain;
    unsigned mode = p->mode;
    sym_site run[FRAMES_AT_ONCE], site = site_in(mode, p->sample.pid, p->ip);
    bool leader_pending = p->has_ip;
    size_t count = 0, callers = 0, shared = p->calls.size ? 0 : shared_callers(last, chain);
    if (p->has_ip)
        run[count++] = site;
    while (sym_left(&chain)) {
        if (sym_left(&chain) <= 8 * shared && site.pid == last->context.pid &&
            site.flags == last->context.flags)
            break;
        if (count == FRAMES_AT_ONCE) {
            SYM_TRY(sym_record_frames(recorder, run, count));
            count = 0;
        }
        uint64_t address = sym_u64(&chain);
        if (address == PERF_CONTEXT_USER_DEFERRED) {
            p->has_cookie = true;
            p->cookie = sym_u64(&chain);
        } else if (address >= PERF_CONTEXT_MAX) {
            mode = mode_of_context(address);
            site = site_in(mode, p->sample.pid, 0);
            callers = 0;
        } else {
            site.address = address;
            if (!leader_pending || (mode != p->mode && address != p->ip))
                run[count++] = site;
            callers += (site.flags & SYM_SITE_RETURN) != 0;
            leader_pending = false;
            site.flags |= SYM_SITE_RETURN;
            if (p->calls.size && mode == PERF_RECORD_MISC_USER)
                break;
        }
    }
    shared = SYM_MIN(shared, sym_left(&chain) / 8);
    SYM_TRY(sym_record_frames(recorder, run, count));
    SYM_TRY(repeat_callers(last, recorder, shared));
    remember_callers(last, recorder, callers + shared, shared);
    /* LBR holds the calls themselves rather than the addresses after them. */
    for (; sym_left(&p->calls); sym_skip(&p->calls, PERF_BRANCH_ENTRY_SIZE - 8)) {
        site = site_in(PERF_RECORD_MISC_USER, p->sample.pid, sym_u64(&p->calls));
        SYM_TRY(sym_record_frame(recorder, site));
    }
    return SYM_OK;
}

/* The DWARF number of a register in <asm/perf_regs.h>, or SYM_REGISTERS. */
static unsigned dwarf_number(sym_machine machine, unsigned bit)
{
    static const uint8_t x86_64[] = {0, 3, 2, 1, 4, 5, 6, 7, 16}; /* ax to ip */
    if (machine == SYM_AARCH64)
        return SYM_MIN(bit, SYM_REGISTERS);
    if (bit >= PERF_REG_X86_R8 && bit <= PERF_REG_X86_R15)
        return bit - PERF_REG_X86_R8 + DW_X86_64_R8;
    return bit < sizeof x86_64 ? x86_64[bit] : SYM_REGISTERS;
}

static sym_error keep_capture(sym_perf_scan *scan, const sym_perf_attr *attr, parsed_sample *p,
                              uint32_t sample)
{
    sym_capture *capture = sym_vec_extend(&scan->captures, 1, sizeof *capture);
    if (!capture)
        return SYM_NO_MEMORY;
    *capture = (sym_capture){
        .stack = p->stack.data,
        .stack_size = p->stack.size,
        .sample = sample,
        .machine = p->abi == PERF_SAMPLE_REGS_ABI_64 ? scan->machine : SYM_OTHER_MACHINE,
        .big_endian = scan->big_endian,
        .is_all = p->is_all_stack,
    };
    for (uint64_t bits = attr->user_registers; bits; bits &= bits - 1) {
        unsigned number = dwarf_number(scan->machine, (unsigned)__builtin_ctzll(bits));
        uint64_t value = sym_u64(&p->registers);
        if (number < SYM_REGISTERS) {
            capture->registers[number] = value;
            capture->known |= (uint64_t)1 << number;
        }
    }
    capture->stack_start = capture->registers[sym_roles_of(scan->machine).sp];
    return SYM_OK;
}

static sym_error add_sample(sym_perf_scan *scan, sym_recorder *recorder, const sym_perf_attr *attr,
                            parsed_sample *p)
{
    uint32_t row = (uint32_t)scan->sample_count++;
    bool has_capture = p->abi != PERF_SAMPLE_REGS_ABI_NONE && p->sample.pid >= 0;
    scan->capture_count += has_capture;
    if (!recorder)
        return has_capture ? keep_capture(scan, attr, p, row) : SYM_OK;
    SYM_TRY(record_chain(&scan->last_callers, recorder, p));
    if (p->has_cookie)
        SYM_TRY(SYM_PUSH(&scan->waiting, sym_perf_deferred, p->cookie, (uint32_t)p->sample.tid,
                         row));
    return sym_record_sample(recorder, p->sample);
}

/* A record that reads counters (`:S`) is a sample of each that has grown, by as much. */
static sym_error add_counted(sym_perf_scan *scan, sym_recorder *recorder, const sym_perf_attr *attr,
                             const parsed_sample *p)
{
    for (sym_cursor c = p->counters; sym_left(&c);) {
        uint64_t value = sym_u64(&c);
        sym_skip(&c, times_within_counter(attr->read_format));
        uint64_t key[] = {sym_u64(&c), attr->inherit ? (uint64_t)p->sample.tid : 0};
        sym_skip(&c, size_of(attr->read_format, PERF_FORMAT_LOST));
        uint32_t counter;
        SYM_TRY(sym_intern(&scan->counters, key, sizeof key, &counter));
        if (counter == scan->counter_values.length)
            SYM_TRY(SYM_PUSH(&scan->counter_values, uint64_t, 0));
        uint64_t *last = &SYM_ITEMS(scan->counter_values, uint64_t)[counter];
        parsed_sample member = *p;
        member.sample.event = scan->attr_count == 1 ? 0 : event_of(scan, key[0]);
        member.sample.period = value < *last ? value : value - *last; /* a new thread starts anew */
        *last = value;
        if (member.sample.event >= scan->attr_count)
            scan->unreadable_samples++;
        else if (member.sample.period)
            SYM_TRY(add_sample(scan, recorder, attr, &member));
    }
    return SYM_OK;
}

static sym_error scan_sample(sym_perf_scan *scan, sym_recorder *recorder, sym_cursor body,
                             unsigned misc)
{
    const sym_perf_attr *attr = NULL;
    parsed_sample p = {.mode = misc & PERF_RECORD_MISC_CPUMODE_MASK};
    if (scan->attr_count) {
        uint64_t type = scan->attrs->sample_type;
        uint64_t before_id = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR;
        attr = attr_at(scan, body, type & PERF_SAMPLE_IDENTIFIER ? 0 : size_of(type, before_id));
    }
    if (attr)
        parse_sample(attr, &body, &p);
    if (!attr || body.failed) {
        scan->unreadable_samples++;
        return SYM_OK;
    }
    if (p.mode == PERF_RECORD_MISC_CPUMODE_UNKNOWN)
        p.mode = p.ip >> KERNEL_ADDRESS_BIT ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER;
    p.sample.event = (uint32_t)(attr - scan->attrs);
    if (p.counters.size && attr->read_format & PERF_FORMAT_ID)
        return add_counted(scan, recorder, attr, &p);
    return add_sample(scan, recorder, attr, &p);
}

static sym_error scan_deferred_chain(sym_perf_scan *scan, sym_recorder *recorder, sym_cursor body)
{
    sample_id owner = read_sample_id(scan, body);
    parsed_sample p = {.mode = PERF_RECORD_MISC_USER, .sample.pid = owner.pid};
    uint64_t cookie = sym_u64(&body);
    p.chain = read_array(&body, sym_u64(&body), 8);
    uint32_t stack;
    SYM_TRY(record_chain(&scan->last_callers, recorder, &p));
    SYM_TRY(sym_record_stack(recorder, &stack));
    return SYM_PUSH(&scan->deferred, sym_perf_deferred, cookie, (uint32_t)owner.tid, stack);
}

/* Scans a record that the search for captures has no use for. */
static sym_error scan_description(sym_perf_scan *scan, sym_recorder *recorder, uint32_t type,
                                  unsigned misc, sym_cursor record, sym_cursor body)
{
    switch (type) {
    case PERF_RECORD_CALLCHAIN_DEFERRED:
        return scan_deferred_chain(scan, recorder, body);
    case PERF_RECORD_LOST:
        sym_skip(&body, 8); /* the event's id */
        scan->lost_records += sym_u64(&body);
        return SYM_OK;
    case PERF_RECORD_LOST_SAMPLES:
        scan->lost_samples += sym_u64(&body);
        return SYM_OK;
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
        if (misc & PERF_RECORD_MISC_MMAP_DATA)
            return SYM_OK;
        /* fall through */
    case PERF_RECORD_COMM:
    case PERF_RECORD_FORK:
    case PERF_RECORD_KSYMBOL:
        return sym_keep_side_record(&scan->side_records, recorder, read_sample_id(scan, body).time,
                                    record);
    case PERF_RECORD_HEADER_EVENT_TYPE:
    case PERF_RECORD_HEADER_BUILD_ID:
    case PERF_RECORD_EVENT_UPDATE:
    case PERF_RECORD_TIME_CONV:
    case PERF_RECORD_HEADER_FEATURE:
        return sym_keep_side_record(&scan->side_records, recorder, 0, record);
    default:
        return SYM_OK;
    }
}

static sym_error scan_record(sym_perf_scan *scan, sym_recorder *recorder, uint32_t type,
                             unsigned misc, sym_cursor record)
{
    sym_cursor rest = record;
    sym_skip(&rest, PERF_EVENT_HEADER_SIZE);
    sym_cursor body = sym_slice(&rest, sym_left(&rest));
    switch (type) {
    case PERF_RECORD_SAMPLE:
        return scan_sample(scan, recorder, body, misc);
    case PERF_RECORD_HEADER_TRACING_DATA:
        scan->payload_left = sym_u32(&body);
        return SYM_OK;
    case PERF_RECORD_AUXTRACE:
        scan->payload_left = sym_u64(&body);
        return SYM_OK;
    case PERF_RECORD_COMPRESSED2:
        body = sym_slice(&body, sym_u64(&body));
        /* fall through */
    case PERF_RECORD_COMPRESSED:
        return sym_vec_append(&scan->packed, body.data, body.size, 1);
    default:
        return recorder ? scan_description(scan, recorder, type, misc, record, body) : SYM_OK;
    }
}

sym_error sym_perf_scan_records(sym_perf_scan *scan, sym_recorder *recorder, const uint8_t *data,
                                size_t size, size_t *used)
{
    sym_cursor c = sym_cursor_over(data, size, scan->big_endian);
    for (scan->captures.length = 0;;) {
        uint64_t skipped = SYM_MIN(scan->payload_left, sym_left(&c));
        sym_skip(&c, skipped);
        scan->payload_left -= skipped;
        *used = c.position;
        sym_cursor header = c;
        uint32_t type = sym_u32(&header);
        uint16_t misc = sym_u16(&header);
        sym_cursor record = sym_slice(&c, sym_u16(&header));
        if (record.size < PERF_EVENT_HEADER_SIZE || type == 0 ||
            type == PERF_RECORD_HEADER_ATTR || type >= FIRST_IMPLAUSIBLE_TYPE)
            return SYM_OK;
        SYM_TRY(scan_record(scan, recorder, type, misc, record));
    }
}

void sym_perf_scan_free(sym_perf_scan *scan)
{
    sym_vec_free(&scan->packed);
    sym_vec_free(&scan->captures);
    sym_side_records_free(&scan->side_records);
    sym_vec_free(&scan->waiting);
    sym_vec_free(&scan->deferred);
    sym_interner_free(&scan->counters);
    sym_vec_free(&scan->counter_values);
}
