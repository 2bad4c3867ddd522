#include "core/scan/recorder.h"

/* The table of sites repeats each key, so that finding a frame touches one cache line. */
typedef struct {
    sym_site site;
    uint32_t number; /* plus one; 0 in an empty slot */
} slot;

SYM_INLINE size_t hash_site(sym_site site)
{
    uint64_t owner = (uint64_t)(uint32_t)site.pid << 32 | site.flags;
    return sym_hash_word(sym_hash_word(0, owner), site.address) >> 32;
}

SYM_INLINE slot *find(slot *slots, size_t slot_count, sym_site site)
{
    for (size_t at = hash_site(site);; at++) {
        slot *here = &slots[at & (slot_count - 1)];
        if (!memcmp(&here->site, &site, sizeof site) || !here->number)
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

sym_error sym_record_frames(sym_recorder *recorder, const sym_site *sites, size_t count)
{
    if (recorder->stack.length + count > SYM_MAX_DEPTH)
        return SYM_TOO_LARGE;
    while (2 * (recorder->sites.length + count) > recorder->slot_count)
        SYM_TRY(grow(recorder));
    slot *slots = recorder->slots;
    size_t slot_count = recorder->slot_count;
    uint32_t *numbers = sym_vec_extend(&recorder->stack, count, sizeof *numbers);
    if (!numbers)
        return SYM_NO_MEMORY;
    for (size_t i = 0; i < count; i++)
        __builtin_prefetch(&slots[hash_site(sites[i]) & (slot_count - 1)]);
    for (size_t i = 0; i < count; i++) {
        slot *found = find(slots, slot_count, sites[i]);
        if (!found->number) {
            if (sym_vec_append(&recorder->sites, &sites[i], 1, sizeof *sites) != SYM_OK) {
                recorder->stack.length -= count;
                return SYM_NO_MEMORY;
            }
            *found = (slot){sites[i], (uint32_t)recorder->sites.length};
        }
        numbers[i] = found->number - 1;
    }
    return SYM_OK;
}

sym_error sym_record_frame(sym_recorder *recorder, sym_site site)
{
    return sym_record_frames(recorder, &site, 1);
}

sym_error sym_record_stack(sym_recorder *recorder, uint32_t *stack)
{
    size_t depth = recorder->stack.length;
    recorder->stack.length = 0;
    return sym_intern(&recorder->stacks, recorder->stack.data, depth * sizeof(uint32_t), stack);
}

sym_error sym_record_sample(sym_recorder *recorder, sym_sample sample)
{
    SYM_TRY(sym_record_stack(recorder, &sample.stack));
    return sym_vec_append(&recorder->samples, &sample, 1, sizeof sample);
}

void sym_recorder_free(sym_recorder *recorder)
{
    sym_vec_free(&recorder->samples);
    sym_vec_free(&recorder->sites);
    sym_vec_free(&recorder->stack);
    sym_interner_free(&recorder->stacks);
    free(recorder->slots);
    *recorder = (sym_recorder){0};
}
