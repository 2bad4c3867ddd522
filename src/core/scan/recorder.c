#include "core/scan/recorder.h"

enum { LOOK_AHEAD = 16 };

/* A stack keeps `shared` frames of its thread's last, from the root, and adds `count`. */
typedef struct {
    uint32_t thread, shared, count;
} stack_change;

/* One move down the tree: to a site, and so to a node with this hash. */
typedef struct {
    uint32_t site, hash;
} step;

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
    slot *slots = sym_empty_slots(count, sizeof *slots);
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

/* Applies a change to a column of its thread's last stack. Returns the first new element, unset,
 * or NULL without memory, also if an earlier change failed for want of it. */
SYM_INLINE void *apply(sym_vec *by_thread, stack_change change, size_t element_size)
{
    sym_vec *last = &by_thread[change.thread];
    if (change.shared > last->length)
        return NULL;
    last->length = change.shared;
    return sym_vec_extend(last, change.count, element_size);
}

/* Numbers the frames of a batch, and fills `steps` with those of each stack, root first. */
static sym_error plan_steps(sym_recorder *recorder, const sym_stack_batch *batch, step *steps)
{
    const sym_site *frames = batch->frames.data;
    for (size_t row = 0, next = 0; row < batch->stacks.length; row++) {
        stack_change change = SYM_ITEMS(batch->stacks, stack_change)[row];
        for (size_t i = change.count; i--; next++) {
            if (recorder->slots && next + LOOK_AHEAD < batch->frames.length) {
                size_t at = hash_site(frames[next + LOOK_AHEAD]) & (recorder->slot_count - 1);
                __builtin_prefetch((const slot *)recorder->slots + at);
                __builtin_prefetch(&((const slot *)recorder->slots)[at].number);
            }
            SYM_TRY(number_site(recorder, frames[next], &steps[i].site));
        }
        uint32_t *hashes = apply(recorder->last_hashes, change, sizeof *hashes);
        if (!hashes)
            return SYM_NO_MEMORY;
        uint32_t hash = change.shared ? hashes[-1] : 0;
        for (size_t i = 0; i < change.count; i++, steps++)
            hash = hashes[i] = steps->hash = sym_hash_of_child(hash, steps->site);
    }
    return SYM_OK;
}

/* `steps` is followed by 2 * LOOK_AHEAD that are only prefetched. */
static sym_error take_steps(sym_recorder *recorder, const sym_stack_batch *batch, const step *steps)
{
    sym_stack_builder *stacks = &recorder->stacks;
    for (size_t row = 0; row < batch->stacks.length; row++) {
        stack_change change = SYM_ITEMS(batch->stacks, stack_change)[row];
        uint32_t *nodes = apply(recorder->last_nodes, change, sizeof *nodes);
        if (!nodes)
            return SYM_NO_MEMORY;
        uint32_t node = change.shared ? nodes[-1] : 0;
        for (size_t i = 0; i < change.count; i++, steps++) {
            sym_stacks_prefetch(stacks, steps[LOOK_AHEAD].hash, steps[2 * LOOK_AHEAD].hash);
            SYM_TRY(sym_stacks_descend(stacks, &node, steps->site));
            nodes[i] = node;
        }
        SYM_TRY(SYM_PUSH(&recorder->stack_nodes, uint32_t, node));
    }
    return SYM_OK;
}

sym_error sym_recorder_look_up(sym_recorder *recorder, sym_stack_batch *batch)
{
    size_t count = batch->frames.length;
    recorder->steps.length = 0;
    step *steps = sym_vec_extend(&recorder->steps, count + 2 * LOOK_AHEAD, sizeof *steps);
    if (!steps)
        return SYM_NO_MEMORY;
    memset(steps + count, 0, 2 * LOOK_AHEAD * sizeof *steps);
    SYM_TRY(plan_steps(recorder, batch, steps));
    SYM_TRY(take_steps(recorder, batch, steps));
    batch->stacks.length = batch->frames.length = 0;
    return SYM_OK;
}

sym_error sym_recorder_flush(sym_recorder *recorder)
{
    return sym_recorder_look_up(recorder, &recorder->waiting);
}

sym_error sym_record_stack(sym_recorder *recorder, int32_t tid, uint32_t *stack)
{
    uint32_t thread = (uint32_t)tid % SYM_REMEMBERED_THREADS;
    const sym_site *sites = recorder->stack.data, *known = recorder->last_sites[thread].data;
    size_t depth = recorder->stack.length, shared = 0;
    size_t most_shared = SYM_MIN(depth, recorder->last_sites[thread].length);
    while (shared < most_shared && same_site(&known[shared], &sites[depth - 1 - shared]))
        shared++;
    recorder->stack.length = 0;

    stack_change change = {thread, (uint32_t)shared, (uint32_t)(depth - shared)};
    sym_site *kept = apply(recorder->last_sites, change, sizeof *kept);
    if (!kept)
        return SYM_NO_MEMORY;
    for (size_t i = 0; i < change.count; i++)
        kept[i] = sites[change.count - 1 - i];
    *stack = recorder->stack_count++;
    SYM_TRY(sym_vec_append(&recorder->waiting.frames, sites, change.count, sizeof *sites));
    return sym_vec_append(&recorder->waiting.stacks, &change, 1, sizeof change);
}

sym_error sym_record_sample(sym_recorder *recorder, sym_sample sample)
{
    SYM_TRY(sym_record_stack(recorder, sample.tid, &sample.stack));
    return sym_vec_append(&recorder->samples, &sample, 1, sizeof sample);
}

void sym_stack_batch_free(sym_stack_batch *batch)
{
    sym_vec_free(&batch->stacks);
    sym_vec_free(&batch->frames);
}

void sym_recorder_free(sym_recorder *recorder)
{
    sym_vec_free(&recorder->samples);
    sym_vec_free(&recorder->stack);
    sym_vec_free(&recorder->deferring);
    sym_vec_free(&recorder->deferred);
    sym_vec_free(&recorder->switches);
    sym_stack_batch_free(&recorder->waiting);
    for (size_t i = 0; i < SYM_REMEMBERED_THREADS; i++) {
        sym_vec_free(&recorder->last_sites[i]);
        sym_vec_free(&recorder->last_hashes[i]);
        sym_vec_free(&recorder->last_nodes[i]);
    }
    sym_vec_free(&recorder->steps);
    sym_vec_free(&recorder->sites);
    sym_stack_builder_free(&recorder->stacks);
    sym_vec_free(&recorder->stack_nodes);
    free(recorder->slots);
    *recorder = (sym_recorder){0};
}
