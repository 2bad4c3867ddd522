#include "core/scan/recorder.h"

/* The table of sites repeats each key, so that finding a frame touches one cache line. */
typedef struct {
    sym_site site;
    uint32_t number; /* plus one; 0 in an empty slot */
} slot;

SYM_INLINE bool same_site(const sym_site *a, const sym_site *b)
{
    return !memcmp(a, b, sizeof *a);
}

SYM_INLINE size_t hash_site(sym_site site)
{
    uint64_t owner = (uint64_t)(uint32_t)site.pid << 32 | site.flags;
    return sym_hash_word(sym_hash_word(0, owner), site.address) >> 32;
}

SYM_INLINE slot *find(slot *slots, size_t slot_count, sym_site site)
{
    for (size_t at = hash_site(site);; at++) {
        slot *here = &slots[at & (slot_count - 1)];
        if (same_site(&here->site, &site) || !here->number)
            return here;
    }
}

static sym_error grow(sym_recorder *recorder)
{
    if (recorder->sites.length >= SYM_NONE / 4)
        return SYM_TOO_LARGE;
    size_t count = recorder->slot_count ? 2 * recorder->slot_count : 256;
    slot *slots = sym_advise_huge_pages(calloc(count, sizeof *slots), count * sizeof *slots);
    if (!slots)
        return SYM_NO_MEMORY;
    const sym_site *sites = recorder->sites.data;
    for (uint32_t i = 0; i < recorder->sites.length; i++)
        *find(slots, count, sites[i]) = (slot){sites[i], i + 1};
    free(recorder->slots);
    recorder->slots = slots;
    recorder->slot_count = count;
    return SYM_OK;
}

SYM_INLINE sym_error number_site(sym_recorder *recorder, sym_site site, uint32_t *number)
{
    if (2 * recorder->sites.length >= recorder->slot_count)
        SYM_TRY(grow(recorder));
    slot *found = find(recorder->slots, recorder->slot_count, site);
    if (!found->number) {
        SYM_TRY(sym_vec_append(&recorder->sites, &site, 1, sizeof site));
        *found = (slot){site, (uint32_t)recorder->sites.length};
    }
    *number = found->number - 1;
    return SYM_OK;
}

sym_error sym_record_site(sym_recorder *recorder, sym_site site, uint32_t *number)
{
    return number_site(recorder, site, number);
}

/* Adds these sites, leaf first, to the callers that are left in `last`, whose node is `stack`. */
static sym_error add_callees(sym_recorder *recorder, sym_last_stack *last, const sym_site *sites,
                             size_t count, uint32_t *stack)
{
    const slot *slots = recorder->slots;
    for (size_t i = 0; slots && i < count; i++)
        __builtin_prefetch(&slots[hash_site(sites[i]) & (recorder->slot_count - 1)]);
    sym_site *kept = sym_vec_extend(&last->sites, count, sizeof *kept);
    uint32_t *path = sym_vec_extend(&last->nodes, count, sizeof *path);
    if (!kept || !path)
        return SYM_NO_MEMORY;
    for (size_t i = 0; i < count; i++) {
        kept[count - 1 - i] = sites[i];
        SYM_TRY(number_site(recorder, sites[i], &path[count - 1 - i]));
    }
    SYM_TRY(sym_stacks_descend_path(&recorder->stacks, *stack, path, count));
    *stack = path[count - 1];
    return SYM_OK;
}

/* A thread's outer callers seldom change between samples, and are not looked up again. */
sym_error sym_record_stack(sym_recorder *recorder, int32_t tid, uint32_t *stack)
{
    sym_last_stack *last = &recorder->last_stacks[(uint32_t)tid % SYM_REMEMBERED_THREADS];
    const sym_site *sites = recorder->stack.data, *known = last->sites.data;
    size_t depth = recorder->stack.length, shared = 0;
    size_t most_shared = SYM_MIN(depth, last->sites.length);
    while (shared < most_shared && same_site(&known[shared], &sites[depth - 1 - shared]))
        shared++;
    *stack = shared ? SYM_ITEMS(last->nodes, uint32_t)[shared - 1] : 0;
    recorder->stack.length = 0;
    if (shared == depth)
        return SYM_OK;
    last->sites.length = last->nodes.length = shared;
    sym_error error = add_callees(recorder, last, sites, depth - shared, stack);
    if (error)
        last->sites.length = 0;
    return error;
}

sym_error sym_record_sample(sym_recorder *recorder, sym_sample sample)
{
    SYM_TRY(sym_record_stack(recorder, sample.tid, &sample.stack));
    return sym_vec_append(&recorder->samples, &sample, 1, sizeof sample);
}

void sym_recorder_free(sym_recorder *recorder)
{
    sym_vec_free(&recorder->samples);
    sym_vec_free(&recorder->sites);
    sym_vec_free(&recorder->stack);
    sym_stack_builder_free(&recorder->stacks);
    for (size_t i = 0; i < SYM_REMEMBERED_THREADS; i++) {
        sym_vec_free(&recorder->last_stacks[i].sites);
        sym_vec_free(&recorder->last_stacks[i].nodes);
    }
    free(recorder->slots);
    *recorder = (sym_recorder){0};
}
