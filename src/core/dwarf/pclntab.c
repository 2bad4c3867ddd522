#include "core/dwarf/pclntab.h"

#include "core/base/words.h"
#include "core/dwarf/constants.h"

/* Layouts and names follow Go's `runtime/symtab.go`. */
enum { PCDATA_InlTreeIndex = 2, FUNCDATA_InlTree = 3 };
enum { FuncFlagTopFrame = 1, FuncFlagSPWrite = 2 };

/* How many bytes may be read, in all, for each byte of the table. */
enum { BYTES_PER_BYTE = 64 };
enum { LARGEST_FRAME_RULES = 1 << 30 };

typedef struct {
    const sym_go *go;
    unsigned quantum, word;
    uint64_t count, names, units, files, values, functions; /* a count, and offsets in the table */
    int64_t bytes_left; /* functions share tables and strings, so a small file could ask for much */
    bool is_damaged;
    sym_decoded *code; /* the result, or else `out` is */
    sym_vec *out;
    bool is_aarch64;
    sym_vec file_steps, line_steps, inline_steps, frame_steps;
    sym_vec scopes; /* uint32: for each inlined call of one function, its scope plus one, or 0 */
} reader;

typedef struct {
    uint64_t entry, end, name, inline_tree;
    uint32_t frame_table, file_table, line_table, inline_table, unit, scope;
    uint32_t start_line;
    uint8_t flags;
} function;

static sym_cursor table_at(const reader *r, uint64_t offset)
{
    return sym_section_at(r->go->table, offset, r->go->big_endian);
}

static sym_error read_header(reader *r)
{
    sym_cursor c = table_at(r, 0);
    sym_skip(&c, 6); /* the magic, and padding */
    r->quantum = sym_u8(&c);
    r->word = sym_u8(&c);
    r->count = sym_uint(&c, r->word);
    sym_skip_array(&c, r->go->version >= 18 ? 2 : 1, r->word); /* the count of files; text */
    uint64_t *offsets[] = {&r->names, &r->units, &r->files, &r->values, &r->functions};
    for (size_t i = 0; i < sizeof offsets / sizeof *offsets; i++)
        *offsets[i] = sym_uint(&c, r->word);
    sym_seek(&c, r->functions);
    sym_skip_array(&c, r->count, 2 * (r->go->version >= 18 ? 4 : r->word));
    r->bytes_left = BYTES_PER_BYTE * (int64_t)c.size;
    return c.failed || (r->word != 4 && r->word != 8) ? SYM_MALFORMED : SYM_OK;
}

/* Decodes a table of values by address into `steps`, and sets where it ends. */
static sym_error read_values(reader *r, const function *f, uint32_t table, sym_vec *steps,
                             uint64_t *end)
{
    steps->length = 0;
    *end = f->entry;
    if (!table)
        return SYM_OK;
    sym_cursor c = table_at(r, r->values + table);
    size_t start = c.position;
    uint32_t value = UINT32_MAX;
    for (bool is_first = true; *end < f->end; is_first = false) {
        uint32_t zigzag = (uint32_t)sym_uleb(&c);
        if (!zigzag && !is_first)
            break;
        value += -(zigzag & 1) ^ zigzag >> 1;
        if (steps->length > SYM_MOST_STEPS / 4)
            return SYM_TOO_LARGE;
        SYM_TRY(sym_step_to(steps, *end, value, 0));
        uint64_t size = (uint64_t)(uint32_t)sym_uleb(&c) * r->quantum;
        *end += SYM_MIN(size, f->end - *end);
    }
    SYM_TRY(sym_spend(&r->bytes_left, c.position - start));
    return c.failed ? SYM_MALFORMED : SYM_OK;
}

static sym_error read_function(reader *r, uint64_t index, function *f)
{
    unsigned width = r->go->version >= 18 ? 4 : r->word;
    uint64_t base = r->go->version >= 18 ? r->go->text : 0;
    sym_cursor c = table_at(r, r->functions);
    sym_skip_array(&c, index, 2 * width);
    *f = (function){.entry = base + sym_uint(&c, width)};
    uint64_t record = r->functions + sym_uint(&c, width);
    f->end = base + sym_uint(&c, width);
    sym_seek(&c, record);
    sym_skip(&c, width);
    f->name = r->names + sym_u32(&c);
    sym_skip(&c, 8); /* the size of its arguments, and where it runs deferred calls */
    f->frame_table = sym_u32(&c);
    f->file_table = sym_u32(&c);
    f->line_table = sym_u32(&c);
    uint32_t table_count = sym_u32(&c);
    f->unit = sym_u32(&c);
    f->start_line = r->go->version >= 20 ? sym_u32(&c) : 0;
    sym_skip(&c, 1);       /* its kind */
    f->flags = sym_u8(&c); /* 0 before Go 1.17 */
    sym_skip(&c, 1);
    uint8_t data_count = sym_u8(&c);
    if (table_count > PCDATA_InlTreeIndex && data_count > FUNCDATA_InlTree) {
        sym_skip(&c, 4 * PCDATA_InlTreeIndex);
        f->inline_table = sym_u32(&c);
        sym_skip_array(&c, table_count - PCDATA_InlTreeIndex - 1, 4);
        sym_skip(&c, -c.position % width + width * FUNCDATA_InlTree);
        f->inline_tree = sym_uint(&c, width);
        if (r->go->version >= 18)
            f->inline_tree = f->inline_tree == UINT32_MAX || !r->go->func_data
                                 ? 0
                                 : r->go->func_data + f->inline_tree;
    }
    if (c.failed || f->end < f->entry)
        return SYM_MALFORMED;
    /* The next entry may lie past padding or C code; the line table ends with the function. */
    uint64_t end;
    SYM_TRY(read_values(r, f, f->line_table, &r->line_steps, &end));
    c = table_at(r, f->name);
    bool is_marker = sym_starts_with(c, "go:") || sym_starts_with(c, "go.");
    if (f->line_table || is_marker)
        f->end = end;
    return sym_left(&c) ? SYM_OK : SYM_MALFORMED;
}

static sym_error intern_string(reader *r, uint64_t offset, uint32_t *string)
{
    sym_cursor c = table_at(r, offset);
    sym_cursor text = sym_until(&c, 0);
    SYM_TRY(sym_spend(&r->bytes_left, c.failed ? c.size - SYM_MIN(offset, c.size) : text.size));
    *string = SYM_NONE;
    r->is_damaged |= c.failed;
    if (c.failed || text.size > SYM_LONGEST_NAME)
        return SYM_OK;
    return sym_intern(&r->code->strings, text.data, text.size, string);
}

static uint32_t value_at(const sym_vec *steps, uint64_t address)
{
    return sym_step_after(steps, sym_steps_passed(steps, address)).value;
}

/* Replaces each file number by the file's path. */
static sym_error name_files(reader *r, const function *f)
{
    for (size_t i = 0; i < r->file_steps.length; i++) {
        uint32_t *file = &SYM_ITEMS(r->file_steps, sym_step)[i].value;
        sym_cursor c = table_at(r, r->units);
        sym_skip_array(&c, (uint64_t)f->unit + *file, 4);
        uint32_t offset = sym_u32(&c);
        *file = SYM_NONE;
        if (!c.failed && offset != UINT32_MAX)
            SYM_TRY(intern_string(r, r->files + offset, file));
    }
    return SYM_OK;
}

static sym_error add_scope(reader *r, sym_scope scope, uint32_t *id)
{
    *id = (uint32_t)r->code->scopes.length;
    if (*id > SYM_MOST_STEPS)
        return SYM_TOO_LARGE;
    return sym_vec_append(&r->code->scopes, &scope, 1, sizeof scope);
}

static unsigned depth_of(const sym_decoded *code, uint32_t scope)
{
    unsigned depth = 0;
    for (; scope != SYM_NONE; depth++)
        scope = SYM_ITEMS(code->scopes, sym_scope)[scope].caller;
    return depth;
}

/* An inlined call names an address of its caller, whose place is that of the call. Where the tree
 * is missing, as in some debug files, the address still has the line of a callee without a name. */
static sym_error scope_of(reader *r, const function *f, uint32_t call, unsigned depth, uint32_t *id)
{
    *id = f->scope;
    if (call == SYM_NONE)
        return SYM_OK;
    uint64_t tree = f->inline_tree - r->go->image_start;
    sym_cursor c = sym_section_at(r->go->image, tree, r->go->big_endian);
    sym_skip_array(&c, call, r->go->version >= 20 ? 16 : 20);
    sym_skip(&c, r->go->version >= 20 ? 4 : 12); /* to its name */
    uint64_t name = r->names + sym_u32(&c), site = f->entry + sym_u32(&c);
    uint32_t start_line = r->go->version >= 20 ? sym_u32(&c) : 0;
    sym_scope scope = {.name = SYM_NONE, .file = SYM_NONE, .caller = f->scope};
    if (c.failed || !f->inline_tree || depth >= SYM_DEEPEST_INLINE)
        return add_scope(r, scope, id);
    if (call >= r->scopes.length) {
        size_t more = call + 1 - r->scopes.length;
        SYM_TRY(sym_spend(&r->bytes_left, more));
        void *added = sym_vec_extend(&r->scopes, more, sizeof *id);
        if (!added)
            return SYM_NO_MEMORY;
        memset(added, 0, more * sizeof *id);
    }
    if (!SYM_ITEMS(r->scopes, uint32_t)[call]) {
        SYM_TRY(intern_string(r, name, &scope.name));
        scope.start_line = start_line;
        /* A caller precedes its callees in the tree. Go marks no site for the calls that it inlines
         * into a package's `init`, and the address of such a call can lead back to the call. */
        uint32_t caller = value_at(&r->inline_steps, site), line = value_at(&r->line_steps, site);
        if (caller == SYM_NONE || caller < call) {
            scope.file = value_at(&r->file_steps, site);
            scope.line = line == SYM_NONE ? 0 : line;
            SYM_TRY(scope_of(r, f, caller, depth + 1, &scope.caller));
        }
        if (depth_of(r->code, scope.caller) >= SYM_DEEPEST_INLINE)
            scope = (sym_scope){.name = scope.name, .file = SYM_NONE, .caller = f->scope};
        SYM_TRY(add_scope(r, scope, id));
        SYM_ITEMS(r->scopes, uint32_t)[call] = *id + 1;
    }
    *id = SYM_ITEMS(r->scopes, uint32_t)[call] - 1;
    return SYM_OK;
}

static sym_error decode_function(reader *r, function *f)
{
    sym_decoded *code = r->code;
    uint64_t end;
    SYM_TRY(read_values(r, f, f->file_table, &r->file_steps, &end));
    SYM_TRY(read_values(r, f, f->inline_table, &r->inline_steps, &end));
    SYM_TRY(name_files(r, f));
    sym_scope outermost = {.file = SYM_NONE, .caller = SYM_NONE, .start_line = f->start_line};
    SYM_TRY(intern_string(r, f->name, &outermost.name));
    SYM_TRY(add_scope(r, outermost, &f->scope));
    r->scopes.length = 0;
    size_t files = 0, lines = 0, calls = 0;
    for (uint64_t at = f->entry, next; next = f->end, at < f->end; at = next) {
        uint32_t file = sym_steps_advance(&r->file_steps, &files, at, &next).value;
        uint32_t line = sym_steps_advance(&r->line_steps, &lines, at, &next).value;
        uint32_t call = sym_steps_advance(&r->inline_steps, &calls, at, &next).value, scope;
        SYM_TRY(scope_of(r, f, call, 0, &scope));
        SYM_TRY(sym_step_to(&code->scope_steps, at, scope, 0));
        line = file == SYM_NONE || line == SYM_NONE ? 0 : line;
        SYM_TRY(sym_step_to(&code->line_steps, at, file, line));
    }
    if (code->line_steps.length + code->scope_steps.length > SYM_MOST_STEPS)
        return SYM_TOO_LARGE;
    SYM_TRY(sym_step_to(&code->scope_steps, f->end, SYM_NONE, 0));
    return sym_step_to(&code->line_steps, f->end, SYM_NONE, 0);
}

static sym_error add_span(reader *r, function *f)
{
    return SYM_PUSH(r->out, sym_span, f->entry, f->end, f->name);
}

/* Appends a little-endian number. */
static sym_error put(sym_vec *out, uint64_t value, unsigned size)
{
    for (unsigned i = 0; i < size; i++)
        SYM_TRY(SYM_PUSH(out, uint8_t, (uint8_t)(value >> 8 * i)));
    return SYM_OK;
}

static sym_error put_instruction(sym_vec *out, uint8_t opcode, uint64_t operand)
{
    SYM_TRY(put(out, opcode, 1));
    for (; operand > 0x7f; operand >>= 7)
        SYM_TRY(put(out, operand | 0x80, 1));
    return put(out, operand, 1);
}

/* The table gives the size of the frame at each address. On x86-64 the return address lies above
 * the frame. On aarch64 it is the frame's lowest word, if there is a frame. */
static sym_error put_frame_sizes(reader *r)
{
    for (size_t i = 0; i < r->frame_steps.length; i++) {
        sym_step step = SYM_ITEMS(r->frame_steps, sym_step)[i];
        uint64_t size = step.value;
        SYM_TRY(put(r->out, DW_CFA_set_loc, 1));
        SYM_TRY(put(r->out, step.start, 8));
        SYM_TRY(put_instruction(r->out, DW_CFA_def_cfa_offset, r->is_aarch64 ? size : size + 8));
        if (r->is_aarch64 && size)
            SYM_TRY(put_instruction(r->out, DW_CFA_offset | DW_AARCH64_LR, size / 8));
        else if (r->is_aarch64)
            SYM_TRY(put(r->out, DW_CFA_restore | DW_AARCH64_LR, 1));
    }
    return SYM_OK;
}

static sym_error add_frame_rules(reader *r, function *f)
{
    /* Sizes do not describe a switch of stacks, nor the words that preemption pushes on aarch64. */
    bool is_outermost = f->flags & FuncFlagTopFrame;
    sym_cursor name = table_at(r, f->name);
    bool is_injected = r->is_aarch64 && sym_take(&name, "runtime.asyncPreempt") && !sym_u8(&name);
    if (!is_outermost && (f->flags & FuncFlagSPWrite || is_injected))
        return SYM_OK;
    uint64_t end;
    SYM_TRY(read_values(r, f, f->frame_table, &r->frame_steps, &end));
    size_t start = r->out->length;
    SYM_TRY(put(r->out, 0, 8)); /* the entry's length, and the offset of its CIE */
    SYM_TRY(put(r->out, f->entry, 8));
    SYM_TRY(put(r->out, end - f->entry, 8));
    uint8_t return_column = r->is_aarch64 ? DW_AARCH64_LR : DW_X86_64_RIP;
    SYM_TRY(is_outermost ? put_instruction(r->out, DW_CFA_undefined, return_column)
                         : put_frame_sizes(r));
    size_t finish = r->out->length;
    r->out->length = start;
    SYM_TRY(put(r->out, finish - start - 4, 4));
    r->out->length = finish;
    return finish > LARGEST_FRAME_RULES ? SYM_TOO_LARGE : SYM_OK;
}

/* Visits the functions in ascending order. One that is damaged is left out, so `visit` must find
 * that out before it writes. */
static sym_error read_functions(reader *r, sym_error (*visit)(reader *, function *))
{
    sym_error error = read_header(r);
    for (uint64_t i = 0, reached = 0; !error && i < r->count; i++) {
        function f;
        error = read_function(r, i, &f);
        if (!error && f.entry < f.end)
            error = f.entry < reached ? SYM_MALFORMED : visit(r, &f);
        if (error == SYM_MALFORMED) {
            r->is_damaged = true;
            error = SYM_OK;
        } else {
            reached = SYM_MAX(reached, f.end);
        }
    }
    sym_vec_free(&r->file_steps);
    sym_vec_free(&r->line_steps);
    sym_vec_free(&r->inline_steps);
    sym_vec_free(&r->frame_steps);
    sym_vec_free(&r->scopes);
    return error;
}

sym_error sym_go_functions(const sym_go *go, sym_vec *spans)
{
    return read_functions(&(reader){.go = go, .out = spans}, add_span);
}

sym_error sym_go_decode(const sym_go *go, sym_decoded *code)
{
    reader r = {.go = go, .code = code};
    SYM_TRY(read_functions(&r, decode_function));
    if (go->version < 20)
        sym_start_lines_from_entries(code);
    return r.is_damaged ? SYM_MALFORMED : SYM_OK;
}

sym_error sym_go_frame_rules(const sym_go *go, bool is_aarch64, sym_vec *entries)
{
    reader r = {.go = go, .out = entries, .is_aarch64 = is_aarch64};
    return read_functions(&r, add_frame_rules);
}
