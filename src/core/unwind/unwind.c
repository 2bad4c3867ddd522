#include "core/unwind/precise.h"
#include "core/unwind/step.h"

/* Records the walk's frame, and finds what lies there. `number` is the site of its callee, or
 * SYM_NONE, and becomes its own. */
SYM_INLINE sym_error record_frame(sym_unwinder *u, sym_recorder *recorder, uint32_t sample,
                                  const sym_walk *walk, uint32_t *number, sym_place *here)
{
    uint32_t callee = walk->is_return ? *number : SYM_NONE;
    sym_known_place *places = u->places.data;
    if (callee != SYM_NONE && places[callee].last_caller_pc == walk->pc) {
        *number = places[callee].last_caller;
    } else {
        sym_site site = {walk->pc, u->pids[sample], walk->is_return ? SYM_SITE_RETURN : 0};
        SYM_TRY(sym_record_site(recorder, site, number));
        while (u->places.length <= *number)
            SYM_TRY(SYM_PUSH(&u->places, sym_known_place, .place.kind = SYM_CODE_UNOPENED));
        places = u->places.data;
        if (callee != SYM_NONE) {
            places[callee].last_caller_pc = walk->pc;
            places[callee].last_caller = *number;
        }
    }
    SYM_TRY(SYM_PUSH(&u->stack, uint32_t, *number));
    sym_known_place *known = &places[*number];
    uint64_t clock = u->clocks[sample];
    if (known->place.kind == SYM_CODE_UNOPENED || clock < known->since || clock > known->until)
        SYM_TRY(sym_learn_place(u, sample, walk, known));
    *here = known->place;
    return SYM_OK;
}

/* Goes on from the callee with site `number`, if any. Leaves the walk unfinished if it reaches
 * unopened code. */
static sym_error record_frames(sym_unwinder *u, sym_recorder *recorder, uint32_t sample,
                               sym_walk *walk, uint32_t number)
{
    while (!walk->is_over) {
        sym_place here;
        SYM_TRY(record_frame(u, recorder, sample, walk, &number, &here));
        if (here.kind == SYM_CODE_UNOPENED)
            break;
        sym_site exact = {walk->pc, u->pids[sample], 0};
        frame_kind recorded = walk->is_return ? FRAME_RETURN : FRAME_EXACT;
        frame_kind frame = step(walk, here);
        uint32_t *last_site = &SYM_ITEMS(u->stack, uint32_t)[u->stack.length - 1];
        if (frame != recorded && frame == FRAME_EXACT)
            SYM_TRY(sym_record_site(recorder, exact, last_site));
        else if (frame != recorded)
            u->stack.length--;
    }
    return SYM_OK;
}

static sym_error record_precise_frames(sym_unwinder *u, sym_recorder *recorder, uint32_t sample,
                                       sym_walk *walk)
{
    uint32_t number = SYM_NONE;
    sym_place here;
    sym_leaf leaf;
    SYM_TRY(record_frame(u, recorder, sample, walk, &number, &here));
    if (here.kind == SYM_CODE_UNOPENED)
        return SYM_OK;
    SYM_TRY(sym_leave_precise_leaf(u, sample, number, walk, &leaf));
    if (!walk->depth)
        return SYM_OK;
    SYM_TRY(record_frames(u, recorder, sample, walk, number));
    return walk->is_over ? sym_end_precise_stack(u, recorder, sample, walk, &leaf) : SYM_OK;
}

/* Leaves the walk unfinished if it reaches unopened code. */
static sym_error unwind_capture(sym_unwinder *u, sym_recorder *recorder, const sym_capture *capture,
                                sym_walk *walk)
{
    uint32_t sample = capture->sample;
    u->stack.length = 0;
    start_walk(walk, capture, u->highest);
    if (capture->is_precise && capture->machine == SYM_X86_64 && !walk->is_over)
        return record_precise_frames(u, recorder, sample, walk);
    SYM_TRY(record_frames(u, recorder, sample, walk, SYM_NONE));
    if (!walk->is_over)
        return SYM_OK;
    if (!capture->is_for_chain) {
        u->cuts[sample] = (uint8_t)walk->cut;
        return sym_end_unwound_stack(u, recorder, &u->stacks[sample]);
    }
    if (u->stack.length > 1)
        u->link_callers[sample] = SYM_ITEMS(u->stack, uint32_t)[1];
    return SYM_OK;
}

sym_error sym_unwind_captures(sym_unwinder *u, sym_recorder *recorder, const sym_capture *captures,
                              size_t count, size_t *done)
{
    for (*done = 0; *done < count; ++*done) {
        if (captures[*done].sample >= u->sample_count)
            return SYM_MALFORMED;
        sym_walk walk;
        SYM_TRY(unwind_capture(u, recorder, &captures[*done], &walk));
        if (!walk.is_over)
            break;
        u->last_pc = walk.pc;
    }
    return SYM_OK;
}

void sym_unwinder_free(sym_unwinder *unwinder)
{
    sym_interner_free(&unwinder->value_sets);
    sym_vec_free(&unwinder->codes);
    sym_vec_free(&unwinder->stack);
    sym_vec_free(&unwinder->places);
    sym_interner_free(&unwinder->leaf_frames);
    sym_vec_free(&unwinder->leaf_callers);
    sym_vec_free(&unwinder->inferences);
}
