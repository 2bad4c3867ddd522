#include "core/gsym/gsym.h"

/* Records may be shared, so a small file could ask for endless work. These bound it. */
enum { BYTES_PER_BYTE = 16, FREE_BYTES = 1 << 24 };

typedef struct {
    const sym_gsym *gsym;
    sym_gsym_part part;
    sym_decoded *code;
    int64_t bytes_left;
    sym_interner seen; /* the names and files that were met */
    sym_vec strings;   /* uint32: for each of those, its place among the code's strings */
    sym_vec spans, path;
} reader;

static sym_error append_to_path(reader *r, uint64_t offset)
{
    sym_cursor c = sym_section_at(r->gsym->strings, offset, r->gsym->big_endian);
    sym_cursor text = sym_until(&c, 0);
    SYM_TRY(c.failed ? SYM_MALFORMED : sym_spend(&r->bytes_left, text.size));
    return sym_vec_append(&r->path, text.data, text.size, 1);
}

static sym_error read_path(reader *r, uint64_t file)
{
    sym_cursor c = sym_section_at(r->gsym->files, 0, r->gsym->big_endian);
    sym_skip_array(&c, file, 2 * sizeof(uint32_t));
    uint32_t folder = sym_u32(&c), name = sym_u32(&c);
    SYM_TRY(c.failed ? SYM_MALFORMED : append_to_path(r, folder));
    if (r->path.length && SYM_ITEMS(r->path, char)[r->path.length - 1] != '/')
        SYM_TRY(SYM_PUSH(&r->path, char, '/'));
    return append_to_path(r, name);
}

/* A file's number or a name's offset, as one of the code's strings, or SYM_NONE. */
static sym_error string_of(reader *r, uint64_t number, bool is_file, uint32_t *string)
{
    uint64_t key[] = {number, is_file};
    uint32_t id;
    SYM_TRY(sym_intern(&r->seen, key, sizeof key, &id));
    if (id == r->strings.length) {
        r->path.length = 0;
        SYM_TRY(is_file ? read_path(r, number) : append_to_path(r, number));
        *string = SYM_NONE;
        if (r->path.length && r->path.length <= SYM_LONGEST_NAME)
            SYM_TRY(sym_intern(&r->code->strings, r->path.data, r->path.length, string));
        SYM_TRY(SYM_PUSH(&r->strings, uint32_t, *string));
    }
    *string = SYM_ITEMS(r->strings, uint32_t)[id];
    return SYM_OK;
}

static sym_error read_line_table(reader *r, sym_cursor c)
{
    uint64_t least = (uint64_t)sym_sleb(&c), range = (uint64_t)sym_sleb(&c) - least + 1;
    uint64_t address = r->part.start, file = 1;
    uint32_t line = (uint32_t)sym_uleb(&c);
    for (uint8_t opcode; (opcode = sym_u8(&c)) != GSYM_END_SEQUENCE;) {
        uint64_t advance;
        if (opcode == GSYM_SET_FILE) {
            file = sym_uleb(&c);
            continue;
        } else if (opcode == GSYM_ADVANCE_LINE) {
            line += (uint32_t)sym_sleb(&c);
            continue;
        } else if (opcode == GSYM_ADVANCE_PC) {
            advance = sym_uleb(&c);
        } else if (range) {
            line += (uint32_t)(least + (opcode - GSYM_FIRST_SPECIAL) % range);
            advance = (opcode - GSYM_FIRST_SPECIAL) / range;
        } else {
            return SYM_MALFORMED;
        }
        if (advance >= r->part.end - address)
            break;
        address += advance;
        uint32_t path;
        SYM_TRY(string_of(r, file, true, &path));
        SYM_TRY(sym_step_to(&r->code->line_steps, SYM_MAX(address, r->part.first), path,
                            path == SYM_NONE ? 0 : line));
    }
    return c.failed ? SYM_MALFORMED : sym_step_to(&r->code->line_steps, r->part.end, SYM_NONE, 0);
}

/* Reads an inlined call and those within it, or finds the end of a list of them. The one without a
 * caller is the function itself. Ranges count from `base`, the caller's first address. */
static sym_error read_call(reader *r, sym_cursor *c, uint64_t base, uint32_t caller, unsigned depth,
                           bool *is_end)
{
    uint64_t range_count = sym_uleb(c), own_base = base;
    if ((*is_end = !range_count))
        return c->failed ? SYM_MALFORMED : SYM_OK;
    uint32_t id = (uint32_t)r->code->scopes.length;
    if (depth >= SYM_DEEPEST_INLINE || id > SYM_MOST_STEPS)
        return SYM_TOO_LARGE;
    for (uint64_t i = 0; i < range_count && !c->failed; i++) {
        uint64_t first = base + sym_uleb(c), end = first + sym_uleb(c);
        if (i == 0)
            own_base = first;
        sym_span span = {SYM_MAX(first, r->part.first), SYM_MIN(end, r->part.end), id};
        if (span.first < span.end)
            SYM_TRY(sym_vec_append(&r->spans, &span, 1, sizeof span));
    }
    bool has_children = sym_u8(c);
    sym_scope scope = {.caller = caller};
    SYM_TRY(string_of(r, sym_u32(c), false, &scope.name));
    SYM_TRY(string_of(r, sym_uleb(c), true, &scope.file));
    scope.line = (uint32_t)sym_uleb(c);
    SYM_TRY(c->failed ? SYM_MALFORMED : sym_vec_append(&r->code->scopes, &scope, 1, sizeof scope));
    for (bool is_last = !has_children; !is_last;)
        SYM_TRY(read_call(r, c, own_base, id, depth + 1, &is_last));
    return SYM_OK;
}

static sym_error read_function(reader *r)
{
    sym_cursor c = sym_section_at(r->gsym->file, r->part.offset, r->gsym->big_endian);
    sym_cursor lines = sym_slice(&c, 0), calls = lines;
    sym_skip(&c, 2 * sizeof(uint32_t)); /* its size and name */
    for (uint32_t type; (type = sym_u32(&c)) != GSYM_END_OF_LIST;) {
        sym_cursor content = sym_slice(&c, sym_u32(&c));
        if (type == GSYM_LINE_TABLE)
            lines = content;
        else if (type == GSYM_INLINE_INFO)
            calls = content;
    }
    SYM_TRY(c.failed ? SYM_MALFORMED : sym_spend(&r->bytes_left, c.position - r->part.offset));
    if (lines.size)
        SYM_TRY(read_line_table(r, lines));
    r->spans.length = 0;
    bool is_empty;
    if (calls.size)
        SYM_TRY(read_call(r, &calls, r->part.start, SYM_NONE, 0, &is_empty));
    if (r->code->line_steps.length + r->code->scope_steps.length > SYM_MOST_STEPS)
        return SYM_TOO_LARGE;
    return sym_spans_to_steps(&r->spans, &r->code->scope_steps);
}

sym_error sym_gsym_decode(const sym_gsym *gsym, const sym_gsym_part *parts, size_t count,
                          sym_decoded *code)
{
    reader r = {gsym, .code = code,
                .bytes_left = FREE_BYTES + BYTES_PER_BYTE * (int64_t)gsym->file.size};
    sym_error error = SYM_OK;
    for (size_t i = 0; !error && i < count; i++) {
        r.part = parts[i];
        error = read_function(&r);
    }
    sym_interner_free(&r.seen);
    sym_vec_free(&r.strings);
    sym_vec_free(&r.spans);
    sym_vec_free(&r.path);
    return error;
}
