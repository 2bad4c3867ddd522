#include "core/dwarf/inlines.h"

#include "core/base/words.h"

/* A unit's memo has two words for each string: its number as a name and as a file, or 0. Two for
 * each scope follow: the value of the symbol around it plus one, and the caller's row under it. */
typedef struct {
    sym_inlines *chains;
    sym_decoded *code;
    uint32_t value, symbol; /* the symbol table's value here, and the name that it gives; or 0 */
    uint32_t symbol_count;
} joiner;

typedef struct {
    uint32_t first, count;
    enum { UNSEEN, SEEN_ONCE, RECURRING } state;
} run;

static sym_error add_recurring(sym_inlines *chains, const sym_frame *frame, uint32_t *row)
{
    uint32_t id, key[] = {chains->outermost, frame->name, frame->file, frame->line, frame->caller};
    SYM_TRY(sym_intern(&chains->recurring, key, sizeof key, &id));
    if (id == chains->recurring_rows.length)
        SYM_TRY(SYM_PUSH(&chains->recurring_rows, uint32_t, *row));
    *row = SYM_ITEMS(chains->recurring_rows, uint32_t)[id];
    return SYM_OK;
}

/* Makes ready for chains that end in this function. */
static sym_error begin_outermost(sym_inlines *chains, uint32_t outermost, uint32_t symbol)
{
    if (chains->runs.length && outermost == chains->outermost)
        return SYM_OK;
    while (chains->runs.length <= outermost)
        SYM_TRY(SYM_PUSH(&chains->runs, run, 0, 0, UNSEEN));
    chains->outermost = outermost;
    chains->symbol = symbol;
    run *mine = &SYM_ITEMS(chains->runs, run)[outermost];
    if (mine->state == UNSEEN) {
        *mine = (run){(uint32_t)chains->frames.length, 0, SEEN_ONCE};
        sym_interner_free(&chains->recent);
        return SYM_OK;
    }
    mine->state = RECURRING;
    for (; mine->count; mine->count--) {
        uint32_t row = mine->first++;
        SYM_TRY(add_recurring(chains, &SYM_ITEMS(chains->frames, sym_frame)[row], &row));
    }
    return SYM_OK;
}

static sym_error add_frame(sym_inlines *chains, const sym_frame *frame, uint32_t *row)
{
    run *mine = &SYM_ITEMS(chains->runs, run)[chains->outermost];
    uint32_t next = *row = (uint32_t)chains->frames.length;
    if (mine->state == RECURRING) {
        SYM_TRY(add_recurring(chains, frame, row));
    } else {
        SYM_TRY(sym_intern(&chains->recent, frame, sizeof *frame, row));
        *row += mine->first;
        mine->count += *row == next;
    }
    if (*row < next)
        return SYM_OK;
    if (next > SYM_MOST_STEPS)
        return SYM_TOO_LARGE;
    size_t count = chains->symbol_rows.length;
    if (!count || SYM_ITEMS(chains->symbol_rows, sym_symbol_rows)[count - 1].symbol != chains->symbol)
        SYM_TRY(SYM_PUSH(&chains->symbol_rows, sym_symbol_rows, next, chains->symbol));
    return sym_vec_append(&chains->frames, frame, 1, sizeof *frame);
}

static sym_error shared_string(joiner *j, uint32_t string, bool is_file, uint32_t *id)
{
    *id = 0;
    if (string == SYM_NONE)
        return SYM_OK;
    uint32_t *known = &j->code->memo[2 * (size_t)string + is_file];
    if (!*known) {
        const uint64_t *ends = j->code->strings.ends.data;
        uint64_t start = string ? ends[string - 1] : 0;
        SYM_TRY(sym_intern(is_file ? &j->chains->files : &j->chains->names,
                           SYM_ITEMS(j->code->strings.bytes, uint8_t) + start, ends[string] - start,
                           known));
    }
    *id = *known;
    return SYM_OK;
}

/* The row of a place in a scope. The symbol table names the outermost frame wherever it can, since
 * it alone knows of aliases, folded code and parts such as `.cold`. */
static sym_error row_of(joiner *j, uint32_t scope_id, uint32_t file, uint32_t line, uint32_t *row)
{
    sym_frame frame = {.name = j->symbol, .line = line};
    SYM_TRY(shared_string(j, file, true, &frame.file));
    if (scope_id != SYM_NONE) {
        const sym_scope *scope = &SYM_ITEMS(j->code->scopes, sym_scope)[scope_id];
        if (scope->caller != SYM_NONE || !j->symbol)
            SYM_TRY(shared_string(j, scope->name, false, &frame.name));
        if (scope->caller != SYM_NONE) {
            uint32_t *known = &j->code->memo[2 * (j->code->strings.ends.length + scope_id)];
            if (known[0] != j->value + 1)
                SYM_TRY(row_of(j, scope->caller, scope->file, scope->line, &known[1]));
            known[0] = j->value + 1;
            frame.caller = known[1];
        }
    }
    return add_frame(j->chains, &frame, row);
}

static sym_error chain_of(joiner *j, uint32_t scope_id, sym_step line, uint32_t *row)
{
    /* A function goes by its symbol or, after all of those, by its name. */
    uint32_t outermost = j->value;
    if (!outermost && scope_id != SYM_NONE) {
        const sym_scope *scopes = j->code->scopes.data, *scope = &scopes[scope_id];
        while (scope->caller != SYM_NONE)
            scope = &scopes[scope->caller];
        SYM_TRY(shared_string(j, scope->name, false, &outermost));
        outermost += outermost ? j->symbol_count : 0;
    }
    SYM_TRY(begin_outermost(j->chains, outermost, j->value));
    return row_of(j, scope_id, line.value, line.line, row);
}

static sym_error add_segment(sym_segments *segments, uint64_t start, uint32_t value)
{
    size_t count = segments->values.length;
    if (count && SYM_ITEMS(segments->values, uint32_t)[count - 1] == value)
        return SYM_OK;
    SYM_TRY(SYM_PUSH(&segments->starts, uint64_t, start));
    return SYM_PUSH(&segments->values, uint32_t, value);
}

static sym_error add_within_symbol(joiner *j, uint64_t address, uint64_t end)
{
    const sym_decoded *code = j->code;
    size_t scopes = sym_steps_passed(&code->scope_steps, address);
    size_t lines = sym_steps_passed(&code->line_steps, address);
    size_t discriminators = sym_steps_passed(&code->discriminator_steps, address);
    for (uint64_t at = address, next; next = end, at < end; at = next) {
        sym_step scope = sym_steps_advance(&code->scope_steps, &scopes, at, &next);
        sym_step line = sym_steps_advance(&code->line_steps, &lines, at, &next);
        uint32_t row;
        SYM_TRY(chain_of(j, scope.value, line, &row));
        SYM_TRY(add_segment(&j->chains->rows, at, row));
    }
    for (uint64_t at = address, next; next = end, at < end; at = next) {
        uint32_t value =
            sym_steps_advance(&code->discriminator_steps, &discriminators, at, &next).value;
        SYM_TRY(add_segment(&j->chains->discriminators, at, value == SYM_NONE ? 0 : value));
    }
    return SYM_OK;
}

static sym_error name_of_symbol(sym_inlines *chains, const sym_symbols *symbols, uint32_t value,
                                uint32_t *name)
{
    *name = 0;
    if (!value || value > symbols->names.count)
        return SYM_OK;
    sym_cursor text = sym_string_at(&symbols->names, value - 1);
    return text.failed ? SYM_MALFORMED : sym_intern_text(&chains->names, text, name);
}

static sym_error add_piece(sym_inlines *chains, const sym_symbols *symbols, sym_decoded *code,
                           uint64_t address, uint64_t end)
{
    size_t words = 2 * (code->strings.ends.length + code->scopes.length);
    if (!code->memo && !(code->memo = SYM_ARRAY(uint32_t, words)))
        return SYM_NO_MEMORY;
    const sym_tree *tree = symbols->tree;
    joiner j = {.chains = chains, .code = code, .symbol_count = (uint32_t)symbols->names.count};
    for (uint32_t segment = sym_tree_segment(tree, address); address < end; segment++) {
        uint64_t next = SYM_MIN(end, tree->starts[segment + 1]);
        SYM_TRY(name_of_symbol(chains, symbols, tree->values[segment], &j.symbol));
        j.value = j.symbol ? tree->values[segment] : 0;
        SYM_TRY(add_within_symbol(&j, address, next));
        address = next;
    }
    return SYM_OK;
}

sym_error sym_inlines_add(sym_inlines *chains, const sym_symbols *symbols, sym_decoded *codes,
                         const uint64_t *starts, const uint32_t *owners, size_t count)
{
    uint32_t zero;
    SYM_TRY(sym_intern(&chains->names, "", 0, &zero));
    SYM_TRY(sym_intern(&chains->files, "", 0, &zero));
    SYM_TRY(begin_outermost(chains, 0, 0));
    SYM_TRY(add_frame(chains, &(sym_frame){0}, &zero));
    for (size_t i = 0; i < count; i++) {
        if (owners[i] != SYM_NONE) {
            SYM_TRY(add_piece(chains, symbols, &codes[owners[i]], starts[i], starts[i + 1]));
        } else {
            SYM_TRY(add_segment(&chains->rows, starts[i], SYM_NONE));
            SYM_TRY(add_segment(&chains->discriminators, starts[i], 0));
        }
    }
    return SYM_OK;
}

void sym_inlines_free(sym_inlines *chains)
{
    sym_vec_free(&chains->frames);
    sym_vec_free(&chains->symbol_rows);
    sym_vec_free(&chains->runs);
    sym_vec_free(&chains->recurring_rows);
    sym_interner_free(&chains->recent);
    sym_interner_free(&chains->recurring);
    sym_interner_free(&chains->names);
    sym_interner_free(&chains->files);
    sym_vec_free(&chains->rows.starts);
    sym_vec_free(&chains->rows.values);
    sym_vec_free(&chains->discriminators.starts);
    sym_vec_free(&chains->discriminators.values);
}

sym_error sym_inlines_expand(const sym_frame *frames, size_t frame_count, const uint32_t *rows,
                            size_t count, uint32_t *lengths, sym_vec *items)
{
    for (size_t i = 0; i < count; i++) {
        lengths[i] = 0;
        size_t limit = frame_count;
        for (size_t row = rows[i]; row; limit = row, row = frames[row].caller) {
            if (row >= limit)
                return SYM_MALFORMED;
            SYM_TRY(SYM_PUSH(items, uint32_t, (uint32_t)row));
            lengths[i]++;
        }
    }
    return SYM_OK;
}
