#include "core/scan/perf_data.h"

#include "core/base/strings.h"
#include "core/base/words.h"

/* No writer numbers its records as high, so such a type is more likely to be junk. */
enum { FIRST_UNLIKELY_TYPE = 1 << 16 };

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
static sym_sample read_sample_id(const sym_perf_scan *scan, sym_cursor body)
{
    sym_sample found = {.cpu = -1};
    if (!scan->attr_count || !scan->attrs->sample_id_all)
        return found;
    uint64_t type = scan->attrs->sample_type;
    uint64_t after_id = type & PERF_SAMPLE_IDENTIFIER ? 0 : PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU;
    uint64_t id_at = body.size - sym_perf_size_of(type, after_id) - 8;
    const sym_perf_attr *attr = attr_at(scan, body, id_at);
    type = attr ? attr->sample_type : type;
    uint64_t fields = PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID | PERF_SAMPLE_CPU |
                      PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_IDENTIFIER;
    sym_seek(&body, body.size - sym_perf_size_of(type, fields));
    if (type & PERF_SAMPLE_TID) {
        found.pid = (int32_t)sym_u32(&body);
        found.tid = (int32_t)sym_u32(&body);
    }
    found.time = type & PERF_SAMPLE_TIME ? sym_u64(&body) : 0;
    sym_skip(&body, sym_perf_size_of(type, PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID));
    found.cpu = type & PERF_SAMPLE_CPU ? (int32_t)sym_u32(&body) : -1;
    return found;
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

static sym_error keep_capture(sym_perf_scan *scan, const sym_perf_attr *attr, sym_perf_sample *p,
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
        .is_precise = p->is_precise && p->mode == PERF_RECORD_MISC_USER,
        .is_for_chain = !(attr->sample_type & PERF_SAMPLE_STACK_USER),
    };
    for (uint64_t bits = attr->user_registers; bits; bits &= bits - 1) {
        unsigned number = dwarf_number(scan->machine, (unsigned)__builtin_ctzll(bits));
        uint64_t value = sym_u64(&p->registers);
        if (number < SYM_REGISTERS) {
            capture->registers[number] = value;
            capture->known |= (uint64_t)1 << number;
        }
    }
    sym_roles roles = sym_roles_of(scan->machine);
    if (capture->is_for_chain) {
        capture->registers[roles.pc] = sym_perf_user_address(p);
        capture->known |= (uint64_t)1 << roles.pc | (uint64_t)1 << roles.sp;
    }
    capture->stack_start = capture->registers[roles.sp];
    return SYM_OK;
}

/* On aarch64, `perf record -g` adds the link register to the chain of frame records. */
static bool has_link_register(const sym_perf_attr *attr, const sym_perf_sample *p)
{
    return p->abi == PERF_SAMPLE_REGS_ABI_64 && attr->user_registers >> PERF_REG_ARM64_LR & 1 &&
           p->chain.size && !p->calls.size;
}

static sym_error add_sample(sym_perf_scan *scan, sym_recorder *recorder, const sym_perf_attr *attr,
                            sym_perf_sample *p)
{
    uint32_t row = (uint32_t)scan->sample_count++;
    bool has_registers = p->abi != PERF_SAMPLE_REGS_ABI_NONE && p->sample.pid >= 0;
    bool has_copy = has_registers && attr->sample_type & PERF_SAMPLE_STACK_USER;
    bool has_link = has_registers && !has_copy && has_link_register(attr, p);
    scan->copy_count += has_copy;
    scan->link_count += has_link;
    if (!recorder)
        return has_copy || has_link ? keep_capture(scan, attr, p, row) : SYM_OK;
    SYM_TRY(sym_perf_record_chain(recorder, p));
    if (p->has_cookie)
        SYM_TRY(sym_defer_chain(recorder, p->sample.tid, p->cookie));
    return sym_record_sample(recorder, p->sample);
}

/* A record that reads counters (`:S`) is a sample of each that has grown, by as much. */
static sym_error add_counted(sym_perf_scan *scan, sym_recorder *recorder, const sym_perf_attr *attr,
                             const sym_perf_sample *p)
{
    for (sym_cursor c = p->counters; sym_left(&c);) {
        uint64_t value = sym_u64(&c);
        sym_skip(&c, sym_perf_times_in_counter(attr->read_format));
        uint64_t key[] = {sym_u64(&c), attr->inherit ? (uint64_t)p->sample.tid : 0};
        sym_skip(&c, sym_perf_size_of(attr->read_format, PERF_FORMAT_LOST));
        uint32_t counter;
        SYM_TRY(sym_intern(&scan->counters, key, sizeof key, &counter));
        if (counter == scan->counter_values.length)
            SYM_TRY(SYM_PUSH(&scan->counter_values, uint64_t, 0));
        uint64_t *last = &SYM_ITEMS(scan->counter_values, uint64_t)[counter];
        sym_perf_sample member = *p;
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
    sym_perf_sample p = {0};
    if (scan->attr_count) {
        uint64_t type = scan->attrs->sample_type;
        uint64_t before_id = PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR;
        uint64_t id_at = type & PERF_SAMPLE_IDENTIFIER ? 0 : sym_perf_size_of(type, before_id);
        attr = attr_at(scan, body, id_at);
    }
    if (attr)
        sym_perf_parse_sample(attr, misc, &body, &p);
    if (!attr || body.failed) {
        scan->unreadable_samples++;
        return SYM_OK;
    }
    p.sample.event = (uint32_t)(attr - scan->attrs);
    if (p.counters.size && attr->read_format & PERF_FORMAT_ID)
        return add_counted(scan, recorder, attr, &p);
    return add_sample(scan, recorder, attr, &p);
}

/* Keeps a user chain that has a record of its own, for the sample with its tid and cookie. */
static sym_error keep_chain(sym_recorder *recorder, sym_sample owner, uint64_t cookie,
                            sym_cursor body)
{
    sym_perf_sample p = {.mode = PERF_RECORD_MISC_USER, .sample.pid = owner.pid};
    p.chain = sym_perf_array(&body, sym_u64(&body), 8);
    SYM_TRY(sym_perf_record_chain(recorder, &p));
    return sym_record_deferred(recorder, owner.tid, cookie);
}

static sym_error scan_deferred_chain(sym_perf_scan *scan, sym_recorder *recorder, sym_cursor body)
{
    sym_sample owner = read_sample_id(scan, body);
    uint64_t cookie = sym_u64(&body);
    return keep_chain(recorder, owner, cookie, body);
}

static sym_error scan_simpleperf_chain(sym_perf_scan *scan, sym_recorder *recorder, sym_cursor body)
{
    sym_sample owner = {0};
    owner.pid = (int32_t)sym_u32(&body);
    owner.tid = (int32_t)sym_u32(&body);
    sym_skip(&body, 8); /* whether it was joined to other chains */
    owner.time = sym_u64(&body);
    scan->cookies_are_times = true;
    return keep_chain(recorder, owner, owner.time, body);
}

static bool is_known(uint32_t type)
{
    return (type >= PERF_RECORD_MMAP && type <= PERF_RECORD_CALLCHAIN_DEFERRED) ||
           (type >= PERF_RECORD_HEADER_ATTR && type <= PERF_RECORD_SCHEDSTAT_DOMAIN) ||
           type == SIMPLE_PERF_RECORD_KERNEL_SYMBOL ||
           (type >= SIMPLE_PERF_RECORD_SPLIT && type <= SIMPLE_PERF_RECORD_DEBUG);
}

static void note_unknown(sym_perf_scan *scan, uint32_t type)
{
    if (!scan->unknown_records++)
        scan->first_unknown_type = type;
}

/* Scans a record that the search for captures has no use for. */
static sym_error scan_description(sym_perf_scan *scan, sym_recorder *recorder, uint32_t type,
                                  unsigned misc, sym_cursor record, sym_cursor body)
{
    switch (type) {
    case PERF_RECORD_CALLCHAIN_DEFERRED:
        return scan_deferred_chain(scan, recorder, body);
    case SIMPLE_PERF_RECORD_CALLCHAIN:
        return scan_simpleperf_chain(scan, recorder, body);
    case PERF_RECORD_LOST:
        sym_skip(&body, 8); /* the event's id */
        scan->lost_records += sym_u64(&body);
        return SYM_OK;
    case PERF_RECORD_LOST_SAMPLES:
        if (!(misc & PERF_RECORD_MISC_LOST_SAMPLES_BPF)) /* dropped by `--filter`, as asked */
            scan->lost_samples += sym_u64(&body);
        return SYM_OK;
    case PERF_RECORD_SWITCH:
    case PERF_RECORD_SWITCH_CPU_WIDE:
        return sym_record_switch(recorder, read_sample_id(scan, body),
                                 misc & PERF_RECORD_MISC_SWITCH_OUT,
                                 misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT);
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
        if (misc & PERF_RECORD_MISC_MMAP_DATA && !scan->keeps_data_mappings)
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
    case SIMPLE_PERF_RECORD_KERNEL_SYMBOL:
    case SIMPLE_PERF_RECORD_SPLIT:
    case SIMPLE_PERF_RECORD_SPLIT_END:
        return sym_keep_side_record(&scan->side_records, recorder, 0, record);
    default:
        if (!is_known(type))
            note_unknown(scan, type);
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
        /* perf's data follows the record. Old simpleperf has it inside. */
        scan->payload_left = record.size > PERF_TRACING_DATA_SIZE ? 0 : sym_u32(&body);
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

/* Whether a record of an unlikely type is one, as what follows it shows. */
static bool is_followed_by_record(uint32_t type, sym_cursor rest)
{
    if (!sym_left(&rest))
        return true;
    uint32_t next_type = sym_u32(&rest);
    return is_known(next_type) || next_type == type;
}

sym_error sym_perf_scan_records(sym_perf_scan *scan, sym_recorder *recorder, const uint8_t *data,
                                size_t size, size_t *used)
{
    scan->captures.length = 0;
    for (sym_cursor c = sym_cursor_over(data, size, scan->big_endian);;) {
        uint64_t skipped = SYM_MIN(scan->payload_left, sym_left(&c));
        sym_skip(&c, skipped);
        scan->payload_left -= skipped;
        *used = c.position;
        sym_cursor header = c;
        uint32_t type = sym_u32(&header);
        uint16_t misc = sym_u16(&header);
        uint16_t record_size = sym_u16(&header);
        if (type >= SIMPLE_PERF_RECORD_TYPE_START && type <= SIMPLE_PERF_RECORD_DEBUG && misc &&
            !header.failed) {
            /* In place of `misc`, these have the upper half of their size. simpleperf splits one
             * that would need it. */
            scan->payload_left = (uint32_t)misc << 16 | record_size;
            note_unknown(scan, type);
            continue;
        }
        sym_cursor record = sym_slice(&c, record_size);
        if (record.size < PERF_EVENT_HEADER_SIZE || type == 0 || type == PERF_RECORD_HEADER_ATTR ||
            type == SIMPLE_PERF_RECORD_EVENT_ID ||
            (type >= FIRST_UNLIKELY_TYPE && !is_followed_by_record(type, c)))
            return SYM_OK;
        SYM_TRY(scan_record(scan, recorder, type, misc, record));
    }
}

void sym_perf_scan_free(sym_perf_scan *scan)
{
    sym_vec_free(&scan->packed);
    sym_vec_free(&scan->captures);
    sym_side_records_free(&scan->side_records);
    sym_interner_free(&scan->counters);
    sym_vec_free(&scan->counter_values);
}

static bool take_zeros(sym_cursor *c, size_t count)
{
    sym_cursor rest = *c;
    while (count--)
        if (sym_u8(&rest) || rest.failed)
            return false;
    *c = rest;
    return true;
}

sym_error sym_perf_build_ids(const uint8_t *table, size_t size, bool big_endian, sym_vec *entries,
                             sym_vec *paths)
{
    enum { MISC_AT = 4, ID_AT = 12, ID_SIZE = 20, PATH_AT = 36, MISC_BUILD_ID_SIZE = 1 << 15 };
    enum { STRAY_PADDING = 36 };
    for (sym_cursor c = sym_cursor_over(table, size, big_endian); sym_left(&c);) {
        sym_cursor header = sym_after(c, MISC_AT), id = sym_after(c, ID_AT);
        uint16_t misc = sym_u16(&header), entry_size = sym_u16(&header);
        sym_cursor entry = sym_part(&c, SYM_MIN(entry_size, sym_left(&c)));
        sym_cursor after_id = sym_after(id, ID_SIZE), path = sym_after(entry, PATH_AT);
        if (entry_size <= PATH_AT || path.failed)
            return SYM_MALFORMED;
        take_zeros(&c, STRAY_PADDING); /* perf 6.12 writes these after each entry */
        unsigned mode = misc & PERF_RECORD_MISC_CPUMODE_MASK;
        if (mode > PERF_RECORD_MISC_USER || take_zeros(&id, ID_SIZE))
            continue;
        bool is_padded = !(misc & MISC_BUILD_ID_SIZE);
        uint8_t id_size = is_padded ? ID_SIZE : sym_u8(&after_id);
        SYM_TRY(SYM_PUSH(entries, sym_perf_build_id, id.position,
                         id.position + SYM_MIN(id_size, ID_SIZE), is_padded,
                         mode == PERF_RECORD_MISC_KERNEL));
        sym_cursor rest = path, terminated = sym_until(&rest, 0);
        SYM_TRY(sym_append_terminated(paths, rest.failed ? path : terminated));
    }
    return SYM_OK;
}
