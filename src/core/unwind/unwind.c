/* Finds what lies at each frame of a capture, and records the stack that its walk gives. */
#include "core/unwind/instruction.h"
#include "core/unwind/walk.h"

/* A recording has few distinct sites, and each is looked up once while its mapping lasts. */
typedef struct {
    sym_place place;
    sym_plain_rules plain;
    uint64_t since, until;
    uint64_t last_caller_pc; /* most frames have the caller that they last had, */
    uint32_t last_caller;    /* whose site need then not be sought */
    uint32_t code;           /* its place in the unwinder's `codes` */
} known_place;

static const sym_cfi_row x86_64_entry = {
    .cfa = {.kind = SYM_RULE_REGISTER, .operand = DW_X86_64_RSP, .offset = 8},
    .rule_count = 1,
    .return_column = DW_X86_64_RIP,
    .rules = {{.kind = SYM_RULE_AT_OFFSET, .column = DW_X86_64_RIP, .offset = -8}},
};
static const sym_cfi_row aarch64_entry = {
    .cfa = {.kind = SYM_RULE_REGISTER, .operand = DW_AARCH64_SP},
    .return_column = DW_AARCH64_LR,
    .is_signed = true,
};

/* The piece that holds an address, or NULL. */
static const sym_piece *piece_at(const sym_code *code, uint64_t address)
{
    const sym_piece *pieces = code->pieces;
    size_t count = code->piece_count;
    for (size_t half; code->kind == SYM_CODE_GENERATED && (half = count / 2); count -= half)
        if (pieces[half].first + pieces[half].bias <= address)
            pieces += half;
    for (const sym_piece *piece = pieces; count--; piece++)
        if (address - piece->bias >= piece->first && address - piece->bias <= piece->last)
            return piece;
    return NULL;
}

/* The run-time address of the function, or the gap between functions, that holds an address. */
static uint64_t function_start(const sym_code *code, const sym_piece *piece, uint64_t address)
{
    uint64_t link_address = address - piece->bias;
    uint64_t by_rules = sym_cfi_range_start(piece->cfi, link_address), by_symbols = 0;
    if (code->symbols)
        by_symbols = code->symbols->starts[sym_tree_segment(code->symbols, link_address)];
    return SYM_MAX(piece->first, SYM_MAX(by_rules, by_symbols)) + piece->bias;
}

/* A piece's instructions from a run-time address on. */
static sym_cursor text_from(const sym_piece *piece, uint64_t address)
{
    sym_cursor text = sym_cursor_over(piece->text, piece->text_size, false);
    sym_seek(&text, address - piece->bias - piece->first);
    return sym_slice(&text, sym_left(&text));
}

static sym_place place_without_rules(const sym_code *code, const sym_piece *piece,
                                     const sym_walk *walk)
{
    if (!code->has_text)
        return (sym_place){SYM_CODE_UNOPENED, NULL};
    uint64_t start = function_start(code, piece, walk->pc - walk->is_return);
    sym_cursor text = text_from(piece, start);
    sym_seek(&text, walk->pc - start);
    const sym_cfi_row *at_entry = walk->machine == SYM_X86_64 ? &x86_64_entry : &aarch64_entry;
    switch (sym_prologue_at(walk->machine, text, walk->is_return)) {
    case SYM_PROLOGUE_DONE: return (sym_place){SYM_CODE_GENERATED, NULL};
    case SYM_PROLOGUE_OUTSIDE: return (sym_place){SYM_CODE_FILE, at_entry};
    default: return (sym_place){SYM_CODE_FILE, NULL};
    }
}

/* What lies at the walk's frame, which is in this code. */
static sym_error find_place(const sym_code *code, const sym_walk *walk, sym_place *found)
{
    uint64_t address = walk->pc - walk->is_return;
    const sym_piece *piece = piece_at(code, address);
    *found = (sym_place){!piece && code->kind == SYM_CODE_FILE ? SYM_CODE_NONE : code->kind, NULL};
    if (piece)
        SYM_TRY(sym_cfi_find(piece->cfi, address - piece->bias, &found->row));
    if (!found->row && found->kind == SYM_CODE_FILE)
        *found = place_without_rules(code, piece, walk);
    return SYM_OK;
}

/* The same, through the layers at a time. It leaves the code there `wanted`. */
static sym_error learn_place(sym_unwinder *u, const sym_walk *walk, int32_t pid, uint64_t clock,
                             known_place *known)
{
    uint64_t address = walk->pc - walk->is_return;
    known->since = clock;
    known->until = UINT64_MAX;
    for (size_t layer = 0; layer < SYM_MOST_LAYERS; layer++) {
        uint64_t until;
        sym_history_query(&u->layers[layer], &pid, &address, &clock, 1, &u->wanted_values[layer],
                          &until);
        known->until = SYM_MIN(known->until, until);
    }
    SYM_TRY(sym_intern(&u->value_sets, u->wanted_values, sizeof u->wanted_values, &u->wanted));
    while (u->codes.length <= u->wanted)
        SYM_TRY(SYM_PUSH(&u->codes, sym_code, .kind = SYM_CODE_UNOPENED));
    known->code = u->wanted;
    SYM_TRY(find_place(&SYM_ITEMS(u->codes, sym_code)[u->wanted], walk, &known->place));
    known->plain = plain_rules_of(known->place.row, walk->machine);
    return SYM_OK;
}

/* Moves `known` from the place of a frame's callee, or NULL, to that of its own site. */
SYM_INLINE sym_error find_known_place(sym_unwinder *u, sym_site site, known_place **known)
{
    known_place *places = u->places.data, *callee = site.flags & SYM_SITE_RETURN ? *known : NULL;
    if (callee && callee->last_caller_pc == site.address) {
        *known = &places[callee->last_caller];
        return SYM_OK;
    }
    uint32_t number;
    SYM_TRY(sym_record_site(u->recorder, site, &number));
    if (callee) {
        callee->last_caller_pc = site.address;
        callee->last_caller = number;
    }
    while (u->places.length <= number)
        SYM_TRY(SYM_PUSH(&u->places, known_place, .place.kind = SYM_CODE_UNOPENED));
    *known = &SYM_ITEMS(u->places, known_place)[number];
    return SYM_OK;
}

/* Precise samples on x86-64.
 *
 * Intel's PEBS saves the registers once the sampled instruction has run, and Linux then puts that
 * instruction's own address in place of the pc. The rules at the pc so describe an older stack
 * pointer, wherever the instruction moves it. After a `ret`, the return address lies beneath the
 * stack pointer, and so outside the copy. It is inferred from other samples in the same frame. */

/* The caller of one function whose frame is at one place in one process, as last sampled. */
typedef struct {
    uint64_t return_address, function; /* 0 until a sample has shown them */
    uint32_t stack;
    bool is_ambiguous; /* several functions have called it there */
} leaf_caller;

/* A sample whose caller was inferred from the earlier stack of another in the same frame. */
typedef struct {
    uint32_t sample, frame, earlier_stack;
} inference;

/* What the first step of a precise sample found. */
typedef struct {
    uint32_t frame;       /* its place in the unwinder's `leaf_callers`, or SYM_NONE */
    uint32_t caller_code; /* that of its return address, in `codes` */
    bool is_inferred;     /* the caller is that of an earlier sample */
} precise_leaf;

static sym_error find_frame(sym_unwinder *u, int32_t pid, uint64_t function, uint64_t cfa,
                            uint32_t *frame)
{
    uint64_t key[] = {(uint64_t)pid, function, cfa};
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

/* The first step. If the walk's depth is still 0 after it, the `wanted` code needs its text. */
static sym_error leave_precise_leaf(sym_unwinder *u, int32_t pid, const known_place *known,
                                    sym_walk *walk, precise_leaf *leaf)
{
    const sym_code *code = &SYM_ITEMS(u->codes, sym_code)[known->code];
    const sym_piece *piece = piece_at(code, walk->pc);
    sym_place here = known->place;
    if (!piece)
        step(walk, here);
    u->wanted = known->code;
    if (!piece || !code->has_text)
        return SYM_OK;
    uint64_t function = function_start(code, piece, walk->pc);
    sym_cursor text = text_from(piece, walk->pc);
    sym_effect effect = sym_effect_on_stack(&text);
    uint64_t next = walk->pc + text.position;
    if (effect == SYM_EFFECT_RETURN) {
        SYM_TRY(find_frame(u, pid, function, walk->floor, &leaf->frame));
        /* Every register but the pc is the caller's already. */
        const leaf_caller *caller = &SYM_ITEMS(u->leaf_callers, leaf_caller)[leaf->frame];
        leaf->is_inferred = caller->return_address && !caller->is_ambiguous;
        walk->depth = 1;
        if (leaf->is_inferred)
            enter_caller(walk, caller->return_address, true);
        else
            end_walk(walk, SYM_CUT_NO_COPY);
        return SYM_OK;
    }
    if (effect == SYM_EFFECT_CALL)
        undo_call(walk, next);
    if (effect == SYM_EFFECT_MOVES_STACK) {
        walk->pc = next;
        set_register(walk, DW_X86_64_RIP, next); /* the rules of a PLT read it */
        SYM_TRY(find_place(code, walk, &here));
    }
    step(walk, here);
    return walk->is_over ? SYM_OK : find_frame(u, pid, function, walk->floor, &leaf->frame);
}

/* Notes that the stack being unwound returns from its leaf to an address in this code. */
static void learn_caller(const sym_unwinder *u, const sym_code *code, uint64_t address,
                         leaf_caller *caller)
{
    const sym_piece *piece = piece_at(code, address - 1);
    uint64_t function = piece ? function_start(code, piece, address - 1) : address;
    caller->is_ambiguous |= caller->return_address && function != caller->function;
    caller->return_address = address;
    caller->function = function;
    caller->stack = u->recorder->stack_count;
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

/* Gives the recorder a capture's frames. Leaves the walk unfinished where code is `wanted`. */
static sym_error record_frames(sym_unwinder *u, const sym_capture *capture, bool takes_plain_steps,
                               sym_walk *walk, precise_leaf *leaf)
{
    uint64_t clock = u->clocks[capture->sample];
    int32_t pid = u->pids[capture->sample];
    *leaf = (precise_leaf){.frame = SYM_NONE};
    u->recorder->stack.length = 0;
    start_walk(walk, capture, u->highest);
    for (known_place *known = NULL; !walk->is_over;) {
        sym_site site = {walk->pc, pid, walk->is_return ? SYM_SITE_RETURN : 0};
        SYM_TRY(find_known_place(u, site, &known));
        if (known->place.kind == SYM_CODE_UNOPENED || clock < known->since || clock > known->until)
            SYM_TRY(learn_place(u, walk, pid, clock, known));
        if (known->place.kind == SYM_CODE_UNOPENED)
            break;
        if (walk->depth == 1)
            leaf->caller_code = known->code;
        if (!walk->depth && capture->is_precise && walk->machine == SYM_X86_64) {
            SYM_TRY(leave_precise_leaf(u, pid, known, walk, leaf));
            if (!walk->depth)
                break;
        } else if (!(takes_plain_steps && step_plainly(walk, known->plain))) {
            frame_kind frame = step(walk, known->place);
            if (frame == FRAME_NONE)
                break;
            site.flags = frame == FRAME_RETURN ? SYM_SITE_RETURN : 0;
        }
        SYM_TRY(sym_record_frame(u->recorder, site));
    }
    return SYM_OK;
}

static sym_error unwind_capture(sym_unwinder *u, const sym_capture *capture, sym_walk *walk)
{
    sym_recorder *recorder = u->recorder;
    uint32_t sample = capture->sample;
    precise_leaf leaf;
    SYM_TRY(record_frames(u, capture, true, walk, &leaf));
    if (walk->cut == SYM_UNTRACKED)
        SYM_TRY(record_frames(u, capture, false, walk, &leaf));
    if (!walk->is_over)
        return SYM_OK;
    const sym_site *frames = recorder->stack.data;
    if (capture->is_for_chain) {
        if (recorder->stack.length < 2)
            return SYM_OK;
        sym_site caller = frames[1];
        caller.flags |= SYM_SITE_LINK;
        return sym_record_site(recorder, caller, &u->link_callers[sample]);
    }
    leaf_caller *callers = u->leaf_callers.data;
    if (leaf.is_inferred)
        SYM_TRY(SYM_PUSH(&u->inferences, inference, sample, leaf.frame, callers[leaf.frame].stack));
    else if (leaf.frame != SYM_NONE && recorder->stack.length > 1 &&
             frames[1].flags & SYM_SITE_RETURN)
        learn_caller(u, &SYM_ITEMS(u->codes, sym_code)[leaf.caller_code], frames[1].address,
                     &callers[leaf.frame]);
    u->cuts[sample] = (uint8_t)walk->cut;
    return sym_record_stack(recorder, u->pids[sample], &u->stacks[sample]);
}

sym_error sym_unwind_captures(sym_unwinder *u, const sym_capture *captures, size_t count,
                              size_t *done)
{
    for (*done = 0; *done < count; ++*done) {
        if (captures[*done].sample >= u->sample_count)
            return SYM_MALFORMED;
        sym_walk walk;
        SYM_TRY(unwind_capture(u, &captures[*done], &walk));
        if (!walk.is_over)
            break;
        u->last_pc = walk.pc;
    }
    return sym_recorder_flush(u->recorder);
}

sym_error sym_unwinder_finish(sym_unwinder *u, size_t *inferred)
{
    sym_stack_builder *tree = &u->recorder->stacks;
    const uint32_t *node_of = u->recorder->stack_nodes.data;
    for (size_t sample = 0; sample < u->sample_count; sample++)
        if (u->stacks[sample] != SYM_NONE)
            u->stacks[sample] = node_of[u->stacks[sample]];
    *inferred = 0;
    for (size_t i = 0; i < u->inferences.length; i++) {
        inference one = SYM_ITEMS(u->inferences, inference)[i];
        uint32_t *stack = &u->stacks[one.sample];
        if (!SYM_ITEMS(u->leaf_callers, leaf_caller)[one.frame].is_ambiguous &&
            is_confirmed(tree->nodes.data, *stack, node_of[one.earlier_stack])) {
            ++*inferred;
            continue;
        }
        /* The caller is taken back, and the sample keeps only its leaf. */
        uint32_t leaf_site = SYM_ITEMS(tree->nodes, sym_stack_node)[*stack].site;
        *stack = 0;
        SYM_TRY(sym_stacks_descend(tree, stack, leaf_site));
        u->cuts[one.sample] = SYM_CUT_NO_COPY;
    }
    return SYM_OK;
}

void sym_unwinder_free(sym_unwinder *unwinder)
{
    sym_interner_free(&unwinder->value_sets);
    sym_vec_free(&unwinder->codes);
    sym_vec_free(&unwinder->places);
    sym_interner_free(&unwinder->leaf_frames);
    sym_vec_free(&unwinder->leaf_callers);
    sym_vec_free(&unwinder->inferences);
}
