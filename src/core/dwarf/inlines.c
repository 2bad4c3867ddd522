#include "core/dwarf/inlines.h"

#include "core/base/words.h"
#include "core/symbols/aliases.h"

enum { MOST_SEGMENTS = 2 * SYM_MOST_STEPS, MOST_TEXT_BYTES = INT32_MAX };
enum { LEAST_RECENT_SLOTS = 2048, SCOPES_AHEAD = 12 };

typedef struct {
    uint32_t first, end;
} segment_range;

typedef struct {
    segment_range rows, discriminators;
} added_piece;

/* A unit's memo has two words for each string: its number as a name and as a file, or 0. Two for
 * each scope follow: the value of the symbol around it plus one, and the caller's row under it. */
typedef struct {
    sym_inlines *chains;
    sym_decoded *code;
    uint32_t value, symbol; /* the symbol table's value here, and the name that it gives; or 0 */
    uint32_t symbol_count;
    sym_cursor folded; /* that name, if it lists several functions */
    added_piece *piece;
} joiner;

typedef struct {
    uint32_t first, count;
    enum { UNSEEN, SEEN_ONCE, RECURRING } state;
} run;

typedef struct {
    sym_frame frame;
    sym_detail detail;
} detailed_frame;

SYM_INLINE detailed_frame frame_at(const sym_inlines *chains, uint32_t row)
{
    detailed_frame found = {.frame = SYM_ITEMS(chains->frames, sym_frame)[row]};
    if (chains->keeps_details)
        found.detail = SYM_ITEMS(chains->details, sym_detail)[row];
    return found;
}

/* The slot of `recent` that has this frame's row, or else a free one. Those with the rows of
 * earlier functions count as free, so the table is never cleared. */
SYM_INLINE uint32_t *recent_slot(const sym_inlines *chains, const run *mine,
                                 const detailed_frame *frame)
{
    for (size_t at = sym_hash_bytes((const uint8_t *)frame, sizeof *frame);; at++) {
        uint32_t *slot = &SYM_ITEMS(chains->recent, uint32_t)[at & (chains->recent.length - 1)];
        if (*slot - mine->first >= mine->count)
            return slot;
        detailed_frame known = frame_at(chains, *slot);
        if (!memcmp(&known, frame, sizeof known))
            return slot;
    }
}

SYM_RARE sym_error grow_recent(sym_inlines *chains, const run *mine)
{
    size_t count = SYM_MAX(2 * chains->recent.length, LEAST_RECENT_SLOTS);
    chains->recent.length = 0;
    if (!sym_vec_extend(&chains->recent, count, sizeof(uint32_t)))
        return SYM_NO_MEMORY;
    memset(chains->recent.data, 0xff, count * sizeof(uint32_t));
    for (uint32_t row = mine->first; row < mine->first + mine->count; row++) {
        detailed_frame frame = frame_at(chains, row);
        *recent_slot(chains, mine, &frame) = row;
    }
    return SYM_OK;
}

/* `*row` is the next free one, and becomes the frame's own if that has one already. */
SYM_INLINE sym_error add_recent(sym_inlines *chains, run *mine, const detailed_frame *frame,
                                uint32_t *row)
{
    if (4 * (size_t)mine->count >= chains->recent.length)
        SYM_TRY(grow_recent(chains, mine));
    uint32_t *slot = recent_slot(chains, mine, frame);
    if (*slot - mine->first >= mine->count) {
        *slot = *row;
        mine->count++;
    }
    *row = *slot;
    return SYM_OK;
}

static sym_error add_recurring(sym_inlines *chains, const detailed_frame *frame, uint32_t *row)
{
    struct {
        uint32_t outermost;
        detailed_frame frame;
    } key = {chains->outermost, *frame};
    uint32_t id;
    SYM_TRY(sym_intern(&chains->recurring, &key, sizeof key, &id));
    if (id == chains->recurring_rows.length)
        SYM_TRY(SYM_PUSH(&chains->recurring_rows, uint32_t, *row));
    *row = SYM_ITEMS(chains->recurring_rows, uint32_t)[id];
    return SYM_OK;
}

/* Makes ready for chains that end in this function. */
static sym_error begin_outermost(sym_inlines *chains, uint32_t outermost, uint32_t symbol)
{
    while (chains->runs.length <= outermost)
        SYM_TRY(SYM_PUSH(&chains->runs, run, 0, 0, UNSEEN));
    chains->outermost = outermost;
    chains->symbol = symbol;
    run *mine = &SYM_ITEMS(chains->runs, run)[outermost];
    if (mine->state == UNSEEN) {
        *mine = (run){(uint32_t)chains->frames.length, 0, SEEN_ONCE};
        chains->recent.length = SYM_MIN(chains->recent.length, LEAST_RECENT_SLOTS);
        return SYM_OK;
    }
    mine->state = RECURRING;
    for (; mine->count; mine->count--) {
        uint32_t row = mine->first++;
        detailed_frame frame = frame_at(chains, row);
        SYM_TRY(add_recurring(chains, &frame, &row));
    }
    return SYM_OK;
}

SYM_INLINE sym_error add_frame(sym_inlines *chains, const detailed_frame *frame, uint32_t *row)
{
    run *mine = &SYM_ITEMS(chains->runs, run)[chains->outermost];
    uint32_t next = *row = (uint32_t)chains->frames.length;
    if (mine->state == RECURRING) {
        SYM_TRY(add_recurring(chains, frame, row));
    } else {
        SYM_TRY(add_recent(chains, mine, frame, row));
    }
    if (*row < next)
        return SYM_OK;
    if (next > SYM_MOST_STEPS)
        return SYM_TOO_LARGE;
    size_t count = chains->symbol_rows.length;
    const sym_symbol_rows *symbol_rows = chains->symbol_rows.data;
    if (!count || symbol_rows[count - 1].symbol != chains->symbol)
        SYM_TRY(SYM_PUSH(&chains->symbol_rows, sym_symbol_rows, next, chains->symbol));
    if (chains->keeps_details)
        SYM_TRY(sym_vec_append(&chains->details, &frame->detail, 1, sizeof frame->detail));
    return sym_vec_append(&chains->frames, &frame->frame, 1, sizeof frame->frame);
}

SYM_RARE sym_error share_string(joiner *j, uint32_t string, sym_interner *shared, uint32_t *id)
{
    const uint64_t *ends = j->code->strings.ends.data;
    uint64_t start = string ? ends[string - 1] : 0;
    return sym_intern(shared, SYM_ITEMS(j->code->strings.bytes, uint8_t) + start,
                      ends[string] - start, id);
}

SYM_INLINE sym_error shared_string(joiner *j, uint32_t string, bool is_file, uint32_t *id)
{
    *id = 0;
    if (string == SYM_NONE)
        return SYM_OK;
    uint32_t *known = &j->code->memo[2 * (size_t)string + is_file];
    if (!*known)
        SYM_TRY(share_string(j, string, is_file ? &j->chains->files : &j->chains->names, known));
    *id = *known;
    return SYM_OK;
}

/* The name of folded code, with the function in front whose file and lines these are. */
static sym_error with_own_name_first(joiner *j, uint32_t string, uint32_t *name)
{
    const uint64_t *ends = j->code->strings.ends.data;
    size_t start = string ? ends[string - 1] : 0, size = ends[string] - start;
    const uint8_t *own = SYM_ITEMS(j->code->strings.bytes, uint8_t) + start;
    sym_vec *text = &j->chains->text;
    text->length = 0;
    SYM_TRY(sym_vec_append(text, own, size, 1));
    bool is_listed = sym_ends_with(j->folded, SYM_MORE_NAMES);
    for (sym_cursor rest = j->folded; sym_left(&rest); sym_take(&rest, SYM_BETWEEN_NAMES)) {
        size_t other_size = sym_find(rest, SYM_BETWEEN_NAMES);
        const uint8_t *other = sym_bytes(&rest, other_size);
        if (other_size == size && !memcmp(other, own, size)) {
            is_listed = true;
        } else {
            SYM_TRY(sym_vec_append(text, SYM_BETWEEN_NAMES, strlen(SYM_BETWEEN_NAMES), 1));
            SYM_TRY(sym_vec_append(text, other, other_size, 1));
        }
    }
    return is_listed ? sym_intern(&j->chains->names, text->data, text->length, name) : SYM_OK;
}

/* The row of a place in a scope. The symbol table names the outermost frame wherever it can, since
 * it alone knows of aliases, folded code and parts such as `.cold`. */
static sym_error row_of(joiner *j, uint32_t scope_id, uint32_t file, uint32_t line, uint32_t column,
                        uint32_t *row)
{
    sym_frame frame = {.name = j->symbol, .line = line};
    sym_detail detail = {.column = column};
    SYM_TRY(shared_string(j, file, true, &frame.file));
    if (scope_id != SYM_NONE) {
        const sym_scope *scope = &SYM_ITEMS(j->code->scopes, sym_scope)[scope_id];
        detail.start_line = scope->start_line;
        if (scope->caller != SYM_NONE || !j->symbol)
            SYM_TRY(shared_string(j, scope->name, false, &frame.name));
        else if (j->folded.size && scope->name != SYM_NONE)
            SYM_TRY(with_own_name_first(j, scope->name, &frame.name));
        if (scope->caller != SYM_NONE) {
            uint32_t *known = &j->code->memo[2 * (j->code->strings.ends.length + scope_id)];
            if (known[0] != j->value + 1)
                SYM_TRY(
                    row_of(j, scope->caller, scope->file, scope->line, scope->column, &known[1]));
            known[0] = j->value + 1;
            frame.caller = known[1];
        }
    }
    if (!j->chains->keeps_details)
        detail = (sym_detail){0};
    return add_frame(j->chains, &(detailed_frame){frame, detail}, row);
}

static sym_error chain_of(joiner *j, uint32_t scope_id, sym_step line, uint32_t column,
                          uint32_t *row)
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
    if (outermost != j->chains->outermost)
        SYM_TRY(begin_outermost(j->chains, outermost, j->value));
    return row_of(j, scope_id, line.value, line.line, column, row);
}

/* Adds to the last of the segments, which are the `range`, unless that changes nothing. */
SYM_INLINE sym_error add_segment(sym_segments *segments, segment_range *range, uint64_t start,
                             uint32_t value)
{
    if (range->end > range->first && SYM_ITEMS(segments->values, uint32_t)[range->end - 1] == value)
        return SYM_OK;
    if (++range->end > MOST_SEGMENTS)
        return SYM_TOO_LARGE;
    SYM_TRY(SYM_PUSH(&segments->starts, uint64_t, start));
    return SYM_PUSH(&segments->values, uint32_t, value);
}

/* Another core has decoded the unit, so none of it is in this one's cache. */
SYM_INLINE void prefetch_scope(const sym_decoded *code, size_t step)
{
    const sym_vec *steps = &code->scope_steps;
    uint32_t scope = sym_step_after(steps, SYM_MIN(step, steps->length)).value;
    if (scope != SYM_NONE) {
        __builtin_prefetch(&SYM_ITEMS(code->scopes, sym_scope)[scope]);
        __builtin_prefetch(&code->memo[2 * (code->strings.ends.length + scope)]);
    }
}

static sym_error add_within_symbol(joiner *j, uint64_t address, uint64_t end)
{
    const sym_decoded *code = j->code;
    size_t scopes = sym_steps_passed(&code->scope_steps, address);
    size_t lines = sym_steps_passed(&code->line_steps, address);
    size_t columns = sym_steps_passed(&code->column_steps, address);
    size_t discriminators = sym_steps_passed(&code->discriminator_steps, address);
    for (uint64_t at = address, next; next = end, at < end; at = next) {
        sym_step scope = sym_steps_advance(&code->scope_steps, &scopes, at, &next);
        sym_step line = sym_steps_advance(&code->line_steps, &lines, at, &next);
        prefetch_scope(code, scopes + SCOPES_AHEAD);
        uint32_t row, column = SYM_NONE;
        if (j->chains->keeps_details)
            column = sym_steps_advance(&code->column_steps, &columns, at, &next).value;
        SYM_TRY(chain_of(j, scope.value, line, column == SYM_NONE ? 0 : column, &row));
        SYM_TRY(add_segment(&j->chains->rows, &j->piece->rows, at, row));
    }
    for (uint64_t at = address, next; next = end, at < end; at = next) {
        uint32_t value =
            sym_steps_advance(&code->discriminator_steps, &discriminators, at, &next).value;
        SYM_TRY(add_segment(&j->chains->discriminators, &j->piece->discriminators, at,
                            value == SYM_NONE ? 0 : value));
    }
    return SYM_OK;
}

static sym_error enter_symbol(joiner *j, const sym_symbols *symbols, uint32_t value)
{
    j->symbol = 0;
    j->folded = sym_cursor_over(NULL, 0, false);
    if (!value || value > symbols->names.count)
        return SYM_OK;
    sym_cursor text = sym_string_at(&symbols->names, value - 1);
    if (sym_find(text, SYM_BETWEEN_NAMES) < text.size)
        j->folded = text;
    return text.failed ? SYM_MALFORMED : sym_intern_text(&j->chains->names, text, &j->symbol);
}

static sym_error add_piece(sym_inlines *chains, const sym_symbols *symbols, sym_decoded *code,
                           uint64_t address, uint64_t end, added_piece *piece)
{
    size_t words = 2 * (code->strings.ends.length + code->scopes.length);
    if (!code->memo && !(code->memo = SYM_ARRAY(uint32_t, words)))
        return SYM_NO_MEMORY;
    const sym_tree *tree = symbols->tree;
    joiner j = {.chains = chains, .code = code, .symbol_count = (uint32_t)symbols->names.count,
                .piece = piece};
    piece->rows.first = piece->rows.end = (uint32_t)chains->rows.values.length;
    piece->discriminators.first = piece->discriminators.end =
        (uint32_t)chains->discriminators.values.length;
    for (uint32_t segment = sym_tree_segment(tree, address); address < end; segment++) {
        uint64_t next = SYM_MIN(end, tree->starts[segment + 1]);
        SYM_TRY(enter_symbol(&j, symbols, tree->values[segment]));
        j.value = j.symbol ? tree->values[segment] : 0;
        SYM_TRY(add_within_symbol(&j, address, next));
        address = next;
    }
    size_t text_size = chains->names.bytes.length + chains->files.bytes.length;
    return text_size > MOST_TEXT_BYTES ? SYM_TOO_LARGE : SYM_OK;
}

/* Makes the empty name, file and chain, and a place for each piece. */
static sym_error begin(sym_inlines *chains, const sym_pieces *pieces)
{
    if (chains->pieces.length)
        return SYM_OK;
    uint32_t zero;
    SYM_TRY(sym_intern(&chains->names, "", 0, &zero));
    SYM_TRY(sym_intern(&chains->files, "", 0, &zero));
    SYM_TRY(begin_outermost(chains, 0, 0));
    SYM_TRY(add_frame(chains, &(detailed_frame){0}, &zero));
    while (chains->pieces.length < pieces->count)
        SYM_TRY(SYM_PUSH(&chains->pieces, added_piece, {0, 0}, {0, 0}));
    return SYM_OK;
}

sym_error sym_inlines_add(sym_inlines *chains, const sym_symbols *symbols, sym_decoded *codes,
                          const sym_pieces *pieces, const uint32_t *chosen, size_t count)
{
    SYM_TRY(begin(chains, pieces));
    for (size_t i = 0; i < count; i++) {
        size_t at = chosen[i];
        SYM_TRY(add_piece(chains, symbols, &codes[pieces->owners[at]], pieces->starts[at],
                          pieces->starts[at + 1], &SYM_ITEMS(chains->pieces, added_piece)[at]));
    }
    return SYM_OK;
}

/* Appends one piece's segments or, if it has none, one that is `missing`. There is room. */
static void copy_segments(const sym_segments *from, segment_range range, sym_step missing,
                          sym_segments *to)
{
    const uint64_t *starts = &missing.start;
    const uint32_t *values = &missing.value;
    size_t count = 1;
    if (range.end > range.first) {
        starts = SYM_ITEMS(from->starts, uint64_t) + range.first;
        values = SYM_ITEMS(from->values, uint32_t) + range.first;
        count = range.end - range.first;
    }
    size_t at = to->values.length;
    size_t repeated = at && SYM_ITEMS(to->values, uint32_t)[at - 1] == values[0];
    count -= repeated;
    memcpy(SYM_ITEMS(to->starts, uint64_t) + at, starts + repeated, count * sizeof *starts);
    memcpy(SYM_ITEMS(to->values, uint32_t) + at, values + repeated, count * sizeof *values);
    to->starts.length = to->values.length = at + count;
}

static bool make_room(sym_segments *segments, size_t count)
{
    return sym_vec_grow(&segments->starts, count, sizeof(uint64_t)) &&
           sym_vec_grow(&segments->values, count, sizeof(uint32_t));
}

static void free_segments(sym_segments *segments)
{
    sym_vec_free(&segments->starts);
    sym_vec_free(&segments->values);
}

sym_error sym_inlines_finish(sym_inlines *chains, const sym_pieces *pieces)
{
    SYM_TRY(begin(chains, pieces));
    sym_segments rows = chains->rows, discriminators = chains->discriminators;
    chains->rows = chains->discriminators = (sym_segments){0};
    bool has_room =
        make_room(&chains->rows, rows.values.length + pieces->count) &&
        make_room(&chains->discriminators, discriminators.values.length + pieces->count);
    for (size_t i = 0; has_room && i < pieces->count; i++) {
        added_piece piece = SYM_ITEMS(chains->pieces, added_piece)[i];
        uint64_t start = pieces->starts[i];
        copy_segments(&rows, piece.rows, (sym_step){start, SYM_NONE, 0}, &chains->rows);
        copy_segments(&discriminators, piece.discriminators, (sym_step){start, 0, 0},
                      &chains->discriminators);
    }
    free_segments(&rows);
    free_segments(&discriminators);
    return has_room ? SYM_OK : SYM_NO_MEMORY;
}

void sym_inlines_free(sym_inlines *chains)
{
    sym_vec_free(&chains->frames);
    sym_vec_free(&chains->details);
    sym_vec_free(&chains->symbol_rows);
    sym_vec_free(&chains->runs);
    sym_vec_free(&chains->recurring_rows);
    sym_vec_free(&chains->text);
    sym_vec_free(&chains->recent);
    sym_interner_free(&chains->recurring);
    sym_interner_free(&chains->names);
    sym_interner_free(&chains->files);
    sym_vec_free(&chains->pieces);
    free_segments(&chains->rows);
    free_segments(&chains->discriminators);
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
