#include "core/unwind/places.h"

#include "core/unwind/prologue.h"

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

static bool holds(const sym_piece *piece, uint64_t address)
{
    return address - piece->bias >= piece->first && address - piece->bias <= piece->last;
}

const sym_piece *sym_piece_at(const sym_code *code, uint64_t address)
{
    const sym_piece *pieces = code->pieces;
    size_t count = code->piece_count;
    for (size_t half; code->kind == SYM_CODE_GENERATED && (half = count / 2); count -= half)
        if (pieces[half].first + pieces[half].bias <= address)
            pieces += half;
    for (size_t i = 0; i < count; i++)
        if (holds(&pieces[i], address))
            return &pieces[i];
    return NULL;
}

uint64_t sym_function_start(const sym_code *code, const sym_piece *piece, uint64_t address)
{
    uint64_t link_address = address - piece->bias;
    uint64_t by_rules = sym_cfi_range_start(piece->cfi, link_address), by_symbols = 0;
    if (code->symbols)
        by_symbols = code->symbols->starts[sym_tree_segment(code->symbols, link_address)];
    return SYM_MAX(piece->first, SYM_MAX(by_rules, by_symbols)) + piece->bias;
}

sym_cursor sym_text_from(const sym_piece *piece, uint64_t address)
{
    sym_cursor text = sym_cursor_over(piece->text, piece->text_size, false);
    sym_seek(&text, address - piece->bias - piece->first);
    return sym_slice(&text, sym_left(&text));
}

static sym_place place_without_rules(const sym_walk *walk, const sym_code *code,
                                     const sym_piece *piece)
{
    if (code->kind == SYM_CODE_GENERATED)
        return (sym_place){SYM_CODE_GENERATED, NULL};
    if (!code->has_text)
        return (sym_place){SYM_CODE_UNOPENED, NULL};
    uint64_t start = sym_function_start(code, piece, walk->pc - walk->is_return);
    sym_cursor text = sym_text_from(piece, start);
    sym_seek(&text, walk->pc - start);
    const sym_cfi_row *at_entry = walk->machine == SYM_X86_64 ? &x86_64_entry : &aarch64_entry;
    switch (sym_prologue_at(walk->machine, text, walk->is_return)) {
    case SYM_PROLOGUE_DONE: return (sym_place){SYM_CODE_GENERATED, NULL};
    case SYM_PROLOGUE_OUTSIDE: return (sym_place){SYM_CODE_FILE, at_entry};
    default: return (sym_place){SYM_CODE_FILE, NULL};
    }
}

sym_error sym_find_place(const sym_walk *walk, const sym_code *code, sym_place *found)
{
    uint64_t address = walk->pc - walk->is_return;
    const sym_piece *piece = sym_piece_at(code, address);
    *found = (sym_place){!piece && code->kind == SYM_CODE_FILE ? SYM_CODE_NONE : code->kind, NULL};
    if (piece) {
        SYM_TRY(sym_cfi_find(piece->cfi, address - piece->bias, &found->row));
        if (!found->row)
            *found = place_without_rules(walk, code, piece);
    }
    return SYM_OK;
}

sym_error sym_learn_place(sym_unwinder *u, uint32_t sample, const sym_walk *walk,
                          sym_known_place *known)
{
    uint64_t address = walk->pc - walk->is_return;
    known->since = u->clocks[sample];
    known->until = UINT64_MAX;
    for (size_t layer = 0; layer < SYM_MOST_LAYERS; layer++) {
        uint64_t until;
        sym_history_query(&u->layers[layer], &u->pids[sample], &address, &known->since, 1,
                          &u->wanted_values[layer], &until);
        known->until = SYM_MIN(known->until, until);
    }
    SYM_TRY(sym_intern(&u->value_sets, u->wanted_values, sizeof u->wanted_values, &u->wanted));
    while (u->codes.length <= u->wanted)
        SYM_TRY(SYM_PUSH(&u->codes, sym_code, .kind = SYM_CODE_UNOPENED));
    known->code = u->wanted;
    return sym_find_place(walk, &SYM_ITEMS(u->codes, sym_code)[u->wanted], &known->place);
}
