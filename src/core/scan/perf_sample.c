#include "core/scan/perf_sample.h"

enum { MOST_COUNTERS = 128 };

/* The kernel has the upper half of a 64-bit address space. */
#define KERNEL_ADDRESS_BIT 63

static sym_cursor read_counters(sym_cursor *c, uint64_t format)
{
    uint64_t count = format & PERF_FORMAT_GROUP ? sym_u64(c) : 1;
    uint64_t times = sym_perf_times_in_counter(format);
    sym_skip(c, sym_perf_size_of(format, PERF_FORMAT_TIMES) - times);
    if (count > MOST_COUNTERS)
        sym_fail(c);
    uint64_t size = 8 + times + sym_perf_size_of(format, PERF_FORMAT_ID | PERF_FORMAT_LOST);
    return sym_perf_array(c, count, size);
}

static void parse_capture(const sym_perf_attr *attr, sym_cursor *c, sym_perf_sample *p)
{
    p->abi = sym_u64(c);
    p->registers = sym_slice(c, p->abi ? sym_perf_size_of(attr->user_registers, UINT64_MAX) : 0);
    if (p->abi != PERF_SAMPLE_REGS_ABI_64 || !(attr->sample_type & PERF_SAMPLE_STACK_USER))
        return;
    sym_cursor room = sym_slice(c, sym_u64(c));
    uint64_t filled = room.size ? sym_u64(c) : 0;
    p->stack = sym_slice(&room, filled);
    p->is_all_stack = !filled || filled < room.size;
}

/* Since 6.16, `--off-cpu` puts a wait into a sample's raw data: a pid and a tid, a duration, a
 * user chain and a cgroup. The record's own fields are zeros, or speak of the task that ran. */
static void parse_wait(sym_cursor raw, sym_cursor *record, sym_perf_sample *p)
{
    int32_t pid = (int32_t)sym_u32(&raw), tid = (int32_t)sym_u32(&raw);
    uint64_t duration = sym_u64(&raw), length = sym_u64(&raw);
    sym_cursor ahead = raw;
    if (sym_u64(&ahead) != PERF_CONTEXT_USER)
        return; /* the output of another BPF program */
    p->sample.pid = pid;
    p->sample.tid = tid;
    p->sample.period = duration;
    p->mode = PERF_RECORD_MISC_USER;
    p->has_ip = false;
    p->chain = sym_perf_array(&raw, length, 8);
    if (raw.failed)
        sym_fail(record);
}

static void parse_branches(const sym_perf_attr *attr, sym_cursor *c, sym_perf_sample *p)
{
    uint64_t type = attr->branch_sample_type, branches = sym_u64(c);
    sym_skip(c, sym_perf_size_of(type, PERF_SAMPLE_BRANCH_HW_INDEX));
    sym_cursor entries = sym_perf_array(c, branches, PERF_BRANCH_ENTRY_SIZE);
    if (type & PERF_SAMPLE_BRANCH_CALL_STACK)
        p->calls = entries;
    sym_skip_array(c, branches, sym_perf_size_of(type, PERF_SAMPLE_BRANCH_COUNTERS));
}

/* Reads up to the user stack. Nothing after that bears on names. */
void sym_perf_parse_sample(const sym_perf_attr *attr, unsigned misc, sym_cursor *c,
                           sym_perf_sample *p)
{
    uint64_t type = attr->sample_type;
    sym_skip(c, sym_perf_size_of(type, PERF_SAMPLE_IDENTIFIER));
    if ((p->has_ip = type & PERF_SAMPLE_IP))
        p->ip = sym_u64(c);
    p->is_precise = misc & PERF_RECORD_MISC_EXACT_IP;
    p->mode = misc & PERF_RECORD_MISC_CPUMODE_MASK;
    if (p->mode == PERF_RECORD_MISC_CPUMODE_UNKNOWN)
        p->mode = p->ip >> KERNEL_ADDRESS_BIT ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER;
    p->sample.pid = type & PERF_SAMPLE_TID ? (int32_t)sym_u32(c) : -1;
    p->sample.tid = type & PERF_SAMPLE_TID ? (int32_t)sym_u32(c) : -1;
    p->sample.tag = (uint32_t)p->sample.tid;
    p->sample.time = type & PERF_SAMPLE_TIME ? sym_u64(c) : 0;
    sym_skip(c, sym_perf_size_of(type, PERF_SAMPLE_ADDR | PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID));
    p->sample.cpu = type & PERF_SAMPLE_CPU ? (int32_t)sym_u32(c) : -1;
    sym_skip(c, type & PERF_SAMPLE_CPU ? 4 : 0);
    p->sample.period = type & PERF_SAMPLE_PERIOD ? sym_u64(c) : attr->period;
    if (type & PERF_SAMPLE_READ)
        p->counters = read_counters(c, attr->read_format);
    p->chain = sym_perf_array(c, type & PERF_SAMPLE_CALLCHAIN ? sym_u64(c) : 0, 8);
    sym_cursor raw = sym_slice(c, type & PERF_SAMPLE_RAW ? sym_u32(c) : 0);
    if (attr->may_be_off_cpu) {
        p->has_ip &= p->ip != 0; /* perf found no stack */
        parse_wait(raw, c, p);
    }
    if (type & PERF_SAMPLE_BRANCH_STACK)
        parse_branches(attr, c, p);
    if (type & PERF_SAMPLE_REGS_USER)
        parse_capture(attr, c, p);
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

/* The chain from its first marker of a user context. */
static sym_cursor user_part(sym_cursor chain)
{
    for (sym_cursor ahead = chain; sym_left(&ahead); chain = ahead) {
        uint64_t address = sym_u64(&ahead);
        if (address == PERF_CONTEXT_USER || address == PERF_CONTEXT_USER_DEFERRED)
            break;
    }
    return chain;
}

/* A precise sample's address is older than its chain, which is taken at the interrupt. If the
 * process entered the kernel in between, the kernel's frames are no part of the sample. */
static sym_cursor own_chain(const sym_perf_sample *p)
{
    sym_cursor ahead = p->chain;
    bool entered_kernel =
        p->has_ip && p->mode == PERF_RECORD_MISC_USER && sym_u64(&ahead) == PERF_CONTEXT_KERNEL;
    return entered_kernel ? user_part(p->chain) : p->chain;
}

uint64_t sym_perf_user_address(const sym_perf_sample *p)
{
    if (p->has_ip && p->mode == PERF_RECORD_MISC_USER)
        return p->ip;
    sym_cursor chain = user_part(p->chain);
    return sym_u64(&chain) == PERF_CONTEXT_USER ? sym_u64(&chain) : 0;
}

/* Reads frames like `site` up to the next marker of a context, and returns their number. */
SYM_INLINE size_t read_callers(sym_cursor *chain, sym_site site, sym_site *restrict frames)
{
    size_t count = 0;
    for (sym_cursor ahead = *chain; sym_left(&ahead) >= 8; count++) {
        site.address = sym_u64(&ahead);
        if (site.address >= PERF_CONTEXT_MAX)
            break;
        frames[count] = site;
    }
    sym_skip(chain, 8 * count);
    return count;
}

/* The sample's own address leads. The first address of each context is where that context was
 * interrupted, so it is no return address, and in the sample's own context it repeats the
 * leader. */
sym_error sym_perf_record_chain(sym_recorder *recorder, sym_perf_sample *p)
{
    sym_cursor chain = own_chain(p);
    /* A record of at most 64 KiB cannot exceed SYM_MAX_DEPTH. */
    size_t room = 1 + sym_left(&chain) / 8, count = 0;
    sym_site *frames = sym_vec_extend(&recorder->stack, room, sizeof *frames);
    if (!frames)
        return SYM_NO_MEMORY;
    unsigned mode = p->mode;
    sym_site site = site_in(mode, p->sample.pid, p->ip);
    bool leader_pending = p->has_ip;
    if (p->has_ip)
        frames[count++] = site;
    while (sym_left(&chain) >= 8) {
        uint64_t address = sym_u64(&chain);
        if (address < PERF_CONTEXT_MAX) {
            site.address = address;
            if (!leader_pending || (mode != p->mode && address != p->ip))
                frames[count++] = site;
            leader_pending = false;
            site.flags |= SYM_SITE_RETURN;
            if (p->calls.size && mode == PERF_RECORD_MISC_USER)
                break;
            count += read_callers(&chain, site, frames + count);
        } else if (address == PERF_CONTEXT_USER_DEFERRED) {
            p->has_cookie = true;
            p->cookie = sym_u64(&chain);
        } else {
            mode = mode_of_context(address);
            site = site_in(mode, p->sample.pid, 0);
        }
    }
    recorder->stack.length -= room - count;
    /* LBR holds the calls themselves rather than the addresses after them. */
    for (; sym_left(&p->calls); sym_skip(&p->calls, PERF_BRANCH_ENTRY_SIZE - 8)) {
        site = site_in(PERF_RECORD_MISC_USER, p->sample.pid, sym_u64(&p->calls));
        SYM_TRY(sym_record_frame(recorder, site));
    }
    return SYM_OK;
}
