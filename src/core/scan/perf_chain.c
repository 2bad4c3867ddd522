#include "core/scan/perf_chain.h"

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
