#include "core/unwind/precise.h"

#include "core/unwind/instruction.h"
#include "core/unwind/step.h"

/* The caller of one function whose frame is at one place in one process, as last sampled. */
typedef struct {
    uint64_t return_address, function; /* 0 until a sample has shown them */
    uint32_t stack;
    bool is_ambiguous; /* several functions have called it there */
} leaf_caller;

/* A sample whose caller was inferred, and the stack that it has without that. */
typedef struct {
    uint32_t sample, frame, bare_stack;
} inference;

static const sym_code *code_of_site(const sym_unwinder *u, uint32_t site)
{
    return &SYM_ITEMS(u->codes, sym_code)[SYM_ITEMS(u->places, sym_known_place)[site].code];
}

static sym_error find_frame(sym_unwinder *u, uint32_t sample, uint64_t function, uint64_t cfa,
                            uint32_t *frame)
{
    uint64_t key[] = {(uint64_t)u->pids[sample], function, cfa};
    SYM_TRY(sym_intern(&u->leaf_frames, key, sizeof key, frame));
    while (u->leaf_callers.length <= *frame)
        SYM_TRY(SYM_PUSH(&u->leaf_callers, leaf_caller, 0));
    return SYM_OK;
}

/* Before Ice Lake, the registers are those of the interrupt, when the callee may have gone on. */
static void undo_call(sym_walk *walk, uint64_t return_address)
{
    uint64_t top;
    if (!sym_walk_load(walk, walk->floor, 8, &top) && top == return_address) {
        walk->floor += 8;
        set_register(walk, DW_X86_64_RSP, walk->floor);
    }
}

/* Every register but the pc is the caller's already. */
static sym_error infer_caller(sym_unwinder *u, uint32_t sample, uint64_t function, sym_walk *walk,
                              sym_leaf *leaf)
{
    SYM_TRY(find_frame(u, sample, function, walk->floor, &leaf->frame));
    const leaf_caller *caller = &SYM_ITEMS(u->leaf_callers, leaf_caller)[leaf->frame];
    leaf->is_inferred = caller->return_address && !caller->is_ambiguous;
    walk->depth = 1;
    if (leaf->is_inferred)
        enter_caller(walk, caller->return_address, true);
    else
        end_walk(walk, SYM_CUT_NO_COPY);
    return SYM_OK;
}

sym_error sym_leave_precise_leaf(sym_unwinder *u, uint32_t sample, uint32_t site, sym_walk *walk,
                                 sym_leaf *leaf)
{
    const sym_known_place *known = &SYM_ITEMS(u->places, sym_known_place)[site];
    const sym_code *code = code_of_site(u, site);
    const sym_piece *piece = sym_piece_at(code, walk->pc);
    sym_place here = known->place;
    *leaf = (sym_leaf){SYM_NONE, false};
    if (!piece) {
        step(walk, here);
        return SYM_OK;
    }
    if (!code->has_text) {
        u->wanted = known->code;
        return SYM_OK;
    }
    uint64_t function = sym_function_start(code, piece, walk->pc);
    sym_cursor text = sym_text_from(piece, walk->pc);
    sym_effect effect = sym_effect_on_stack(&text);
    uint64_t next = walk->pc + text.position;
    if (effect == SYM_EFFECT_RETURN)
        return infer_caller(u, sample, function, walk, leaf);
    if (effect == SYM_EFFECT_CALL)
        undo_call(walk, next);
    if (effect == SYM_EFFECT_MOVES_STACK) {
        walk->pc = next;
        set_register(walk, DW_X86_64_RIP, next); /* the rules of a PLT read it */
        SYM_TRY(sym_find_place(walk, code, &here));
    }
    step(walk, here);
    return walk->is_over ? SYM_OK : find_frame(u, sample, function, walk->floor, &leaf->frame);
}

/* Whether the sample's own copy has all of the further callers that the earlier sample had, of
 * which there must be one. Its copy starts higher, so it may have more. */
static bool is_confirmed(const sym_stack_node *nodes, uint32_t own, uint32_t earlier)
{
    size_t callers = 0;
    for (; (earlier = nodes[earlier].parent); callers++) {
        own = nodes[own].parent;
        if (nodes[own].site != nodes[earlier].site)
            return false;
    }
    return callers >= 2;
}

static void learn_caller(const sym_unwinder *u, const sym_recorder *recorder, uint32_t stack,
                         leaf_caller *caller)
{
    const sym_stack_node *nodes = recorder->stacks.nodes.data;
    uint32_t number = nodes[nodes[stack].parent].site;
    if (number == SYM_NONE ||
        !(SYM_ITEMS(recorder->sites, sym_site)[number].flags & SYM_SITE_RETURN))
        return;
    uint64_t address = SYM_ITEMS(recorder->sites, sym_site)[number].address;
    caller->stack = stack;
    if (address == caller->return_address)
        return;
    const sym_code *code = code_of_site(u, number);
    const sym_piece *piece = sym_piece_at(code, address - 1);
    uint64_t function = piece ? sym_function_start(code, piece, address - 1) : address;
    caller->is_ambiguous |= caller->return_address && function != caller->function;
    caller->return_address = address;
    caller->function = function;
}

static void take_back(sym_unwinder *u, inference inferred)
{
    u->stacks[inferred.sample] = inferred.bare_stack;
    u->cuts[inferred.sample] = SYM_CUT_NO_COPY;
}

sym_error sym_end_precise_stack(sym_unwinder *u, sym_recorder *recorder, uint32_t sample,
                                const sym_walk *walk, const sym_leaf *leaf)
{
    uint32_t leaf_site = SYM_ITEMS(u->stack, uint32_t)[0], *stack = &u->stacks[sample];
    u->cuts[sample] = (uint8_t)walk->cut;
    SYM_TRY(sym_end_unwound_stack(u, recorder, stack));
    if (leaf->frame == SYM_NONE)
        return SYM_OK;
    leaf_caller *caller = &SYM_ITEMS(u->leaf_callers, leaf_caller)[leaf->frame];
    if (!leaf->is_inferred) {
        learn_caller(u, recorder, *stack, caller);
        return SYM_OK;
    }
    inference inferred = {.sample = sample, .frame = leaf->frame};
    SYM_TRY(sym_stacks_descend(&recorder->stacks, &inferred.bare_stack, leaf_site));
    if (is_confirmed(recorder->stacks.nodes.data, *stack, caller->stack))
        return sym_vec_append(&u->inferences, &inferred, 1, sizeof inferred);
    take_back(u, inferred);
    return SYM_OK;
}

size_t sym_unwinder_settle(sym_unwinder *u)
{
    size_t left = 0;
    for (size_t i = 0; i < u->inferences.length; i++) {
        inference inferred = SYM_ITEMS(u->inferences, inference)[i];
        if (SYM_ITEMS(u->leaf_callers, leaf_caller)[inferred.frame].is_ambiguous)
            take_back(u, inferred);
        else
            left++;
    }
    return left;
}
