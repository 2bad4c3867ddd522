#include "core/scan/perf_chain.h"

enum { FRAMES_AT_ONCE = 64 };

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

/* The sample's own address leads. The first address of each context is where that context was
 * interrupted, so it is no return address, and in the sample's own context it repeats the
 * leader. A thread's outer callers seldom change between samples, and are not sought again. */
sym_error sym_perf_record_chain(sym_perf_callers *last, sym_recorder *recorder, sym_perf_sample *p)
{
    sym_cursor chain = own_chain(p);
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
