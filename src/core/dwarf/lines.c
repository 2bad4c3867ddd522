/* Line programs: their tables of files, and the rows that they compute. */
#include "core/dwarf/unit.h"

enum { MOST_FILES = 1 << 22, LAST_SPECIAL_OPCODE = 255 };

typedef struct {
    dw_value name;
    uint64_t directory;
    uint32_t string;
    bool is_joined, has_checksum;
} path_entry;

typedef struct {
    uint64_t address;
    uint32_t file, line, column, discriminator;
} row;

typedef struct {
    size_t first_row, end_row;
} sequence;

typedef struct {
    uint8_t instruction_size, line_range, opcode_base;
    int8_t line_base;
    sym_cursor operand_counts;
} parameters;

static sym_error add_path(sym_vec *table, path_entry entry)
{
    if (table->length > MOST_FILES)
        return SYM_TOO_LARGE;
    return sym_vec_append(table, &entry, 1, sizeof entry);
}

/* An entry of DWARF 2 to 4. `*is_last` is set at the empty name that ends a table. */
static sym_error read_dwarf4_path(dw_lines *lines, sym_cursor *c, sym_vec *table, bool *is_last)
{
    path_entry entry = {.name = dw_read_value(c, DW_FORM_string, lines->encoding)};
    if ((*is_last = c->failed || c->position == entry.name.number + 1))
        return SYM_OK;
    if (table == &lines->files) {
        entry.directory = sym_uleb(c);
        sym_uleb(c); /* time */
        sym_uleb(c); /* size */
    }
    return add_path(table, entry);
}

static sym_error read_paths(dw_lines *lines, sym_cursor *c, sym_vec *table)
{
    if (lines->encoding.version < 5) {
        SYM_TRY(add_path(table, (path_entry){0})); /* these count from 1 */
        for (bool is_last = false; !is_last;)
            SYM_TRY(read_dwarf4_path(lines, c, table, &is_last));
        return SYM_OK;
    }
    uint64_t contents[UINT8_MAX], forms[UINT8_MAX];
    unsigned columns = sym_u8(c);
    for (unsigned i = 0; i < columns; i++) {
        contents[i] = sym_uleb(c);
        forms[i] = sym_uleb(c);
    }
    for (uint64_t count = sym_uleb(c); count; count--) {
        path_entry entry = {0};
        size_t start = c->position;
        for (unsigned i = 0; i < columns; i++) {
            sym_cursor field = *c;
            dw_value value = dw_read_value(c, forms[i], lines->encoding);
            if (contents[i] == DW_LNCT_path)
                entry.name = value;
            else if (contents[i] == DW_LNCT_directory_index)
                entry.directory = value.number;
            else if (contents[i] == DW_LNCT_MD5 && forms[i] == DW_FORM_data16)
                entry.has_checksum = sym_u64(&field) || sym_u64(&field); /* 0 stands for none */
        }
        if (c->failed || c->position - start < SYM_MAX(columns, 1))
            return SYM_MALFORMED;
        SYM_TRY(add_path(table, entry));
    }
    return SYM_OK;
}

static sym_error find_program(dw_lines *lines, sym_cursor *c)
{
    const dw_file *file = lines->unit->file;
    *c = dw_cursor(file, file->sections.line, lines->unit->line_offset, LONGEST_INITIAL_LENGTH);
    uint64_t length = dw_initial_length(c, &lines->encoding.offset_size);
    if (c->failed || length > file->sections.line.size - c->position)
        return SYM_MALFORMED;
    SYM_TRY(sym_spend(&file->dwarf->bytes_left, length));
    *c = dw_cursor(file, file->sections.line, c->position, length);
    return SYM_OK;
}

/* Leaves `c` at the opcodes. */
static sym_error read_header(dw_lines *lines, sym_cursor *c, parameters *p)
{
    dw_encoding *encoding = &lines->encoding;
    uint16_t version = sym_u16(c);
    if (version < 2 || version > 5)
        return SYM_MALFORMED;
    encoding->version = (uint8_t)version;
    if (version >= 5)
        sym_skip(c, 2); /* the sizes of an address and of a segment selector */
    sym_cursor header = sym_part(c, sym_uint(c, encoding->offset_size));
    p->instruction_size = sym_u8(&header);
    sym_skip(&header, version >= 4 ? 2 : 1); /* operations in an instruction; default_is_stmt */
    p->line_base = (int8_t)sym_u8(&header);
    p->line_range = sym_u8(&header);
    p->opcode_base = sym_u8(&header);
    p->operand_counts = sym_slice(&header, (uint64_t)p->opcode_base - 1);
    SYM_TRY(read_paths(lines, &header, &lines->directories));
    SYM_TRY(read_paths(lines, &header, &lines->files));
    return c->failed || header.failed || !p->line_range ? SYM_MALFORMED : SYM_OK;
}

/* Of several rows at one address, the last holds. A row that goes backwards is dropped. */
SYM_INLINE sym_error add_row(dw_lines *lines, size_t first_row, row *state)
{
    row next = *state;
    state->discriminator = 0;
    if (lines->rows.length > first_row) {
        uint64_t last = SYM_ITEMS(lines->rows, row)[lines->rows.length - 1].address;
        if (next.address < last)
            return SYM_OK;
        lines->rows.length -= next.address == last;
    }
    if (lines->rows.length > SYM_MOST_STEPS / 4)
        return SYM_TOO_LARGE;
    return SYM_PUSH(&lines->rows, row, next.address, next.file, next.line, next.column,
                    next.discriminator);
}

/* Where sequences overlap, as those of folded functions do, the first one holds. */
static sym_error end_sequence(dw_lines *lines, size_t first_row, uint64_t end, bool is_live)
{
    const sym_dwarf *dwarf = lines->unit->file->dwarf;
    const row *rows = lines->rows.data;
    uint64_t first = lines->rows.length > first_row ? rows[first_row].address : end;
    if (!is_live || first + dwarf->shift >= end + dwarf->shift || !dw_is_code(dwarf, first)) {
        lines->rows.length = first_row;
        return SYM_OK;
    }
    SYM_TRY(SYM_PUSH(&lines->spans, sym_span, first + dwarf->shift, end + dwarf->shift,
                     SYM_NONE - 1 - lines->sequences.length));
    return SYM_PUSH(&lines->sequences, sequence, first_row, lines->rows.length);
}

/* What a special opcode adds. A table of them spares a division for each row. */
typedef struct {
    uint16_t address;
    int16_t line;
} advance;

static void list_advances(const parameters *p, advance by_opcode[LAST_SPECIAL_OPCODE + 1])
{
    unsigned steps = 0, lines = 0;
    for (unsigned opcode = p->opcode_base; opcode <= LAST_SPECIAL_OPCODE; opcode++) {
        by_opcode[opcode] = (advance){steps * p->instruction_size, p->line_base + (int)lines};
        if (++lines == p->line_range) {
            steps++;
            lines = 0;
        }
    }
}

static sym_error run_program(dw_lines *lines, sym_cursor c, parameters p)
{
    const row initial = {.file = 1, .line = 1};
    row state = initial;
    size_t first_row = 0;
    bool is_live = true, is_last;
    advance advances[LAST_SPECIAL_OPCODE + 1];
    list_advances(&p, advances);
    while (sym_left(&c)) {
        uint8_t opcode = sym_u8(&c);
        if (opcode >= p.opcode_base) {
            state.address += advances[opcode].address;
            state.line += (uint32_t)advances[opcode].line;
            SYM_TRY(add_row(lines, first_row, &state));
            continue;
        }
        switch (opcode) {
        case DW_LNS_extended_op: {
            uint64_t length = sym_uleb(&c);
            sym_cursor operands = sym_part(&c, length);
            switch (sym_u8(&operands)) {
            case DW_LNE_end_sequence:
                SYM_TRY(end_sequence(lines, first_row, state.address, is_live));
                first_row = lines->rows.length;
                state = initial;
                is_live = true;
                break;
            case DW_LNE_set_address:
                state.address = sym_uint(&operands, (unsigned)SYM_MIN(length - 1, 9));
                if (lines->rows.length == first_row)
                    is_live = dw_is_code(lines->unit->file->dwarf, state.address);
                break;
            case DW_LNE_define_file:
                SYM_TRY(read_dwarf4_path(lines, &operands, &lines->files, &is_last));
                break;
            case DW_LNE_set_discriminator:
                state.discriminator = (uint32_t)sym_uleb(&operands);
                break;
            }
            break;
        }
        case DW_LNS_copy: SYM_TRY(add_row(lines, first_row, &state)); break;
        case DW_LNS_advance_pc: state.address += sym_uleb(&c) * p.instruction_size; break;
        case DW_LNS_advance_line: state.line += (uint32_t)sym_sleb(&c); break;
        case DW_LNS_set_file: state.file = (uint32_t)sym_uleb(&c); break;
        case DW_LNS_fixed_advance_pc: state.address += sym_u16(&c); break;
        case DW_LNS_const_add_pc: state.address += advances[LAST_SPECIAL_OPCODE].address; break;
        case DW_LNS_set_column: state.column = (uint32_t)sym_uleb(&c); break;
        case DW_LNS_negate_stmt: break;
        default:
            sym_seek(&p.operand_counts, opcode - 1);
            for (unsigned count = sym_u8(&p.operand_counts); count; count--)
                sym_uleb(&c);
        }
    }
    return c.failed ? SYM_MALFORMED : SYM_OK;
}

sym_error dw_read_lines(dw_lines *lines, const dw_unit *unit)
{
    lines->unit = unit;
    lines->encoding = unit->encoding;
    lines->directories.length = lines->files.length = lines->rows.length = 0;
    lines->sequences.length = lines->spans.length = 0;
    if (!unit->has_lines)
        return SYM_OK;
    sym_cursor c;
    parameters p;
    SYM_TRY(dw_string(unit, unit->comp_dir, &unit->file->sections.info, &lines->comp_dir));
    SYM_TRY(find_program(lines, &c));
    SYM_TRY(read_header(lines, &c, &p));
    return run_program(lines, c, p);
}

/* An absolute part replaces all that came before it. */
static sym_error join_path(sym_vec *path, sym_section part)
{
    if (!part.size)
        return SYM_OK;
    if (part.data[0] == '/')
        path->length = 0;
    if (path->length && SYM_ITEMS(*path, char)[path->length - 1] != '/')
        SYM_TRY(SYM_PUSH(path, char, '/'));
    return sym_vec_append(path, part.data, part.size, 1);
}

static sym_error name_of(const dw_lines *lines, const sym_vec *table, uint64_t index,
                         sym_section *name)
{
    const dw_unit *unit = lines->unit;
    *name = (sym_section){0};
    if (index >= table->length)
        return SYM_OK;
    return dw_string(unit, SYM_ITEMS(*table, path_entry)[index].name,
                     &unit->file->sections.line, name);
}

sym_error dw_file_path(dw_lines *lines, uint64_t file, sym_decoded *code, uint32_t *string)
{
    *string = SYM_NONE;
    if (file >= lines->files.length)
        return SYM_OK;
    path_entry *entry = &SYM_ITEMS(lines->files, path_entry)[file];
    if (!entry->is_joined) {
        sym_section directory, name;
        SYM_TRY(name_of(lines, &lines->directories, entry->directory, &directory));
        SYM_TRY(name_of(lines, &lines->files, file, &name));
        lines->path.length = 0;
        /* In DWARF 5, directory 0 is the compilation directory itself. */
        if (lines->encoding.version < 5 || entry->directory)
            SYM_TRY(join_path(&lines->path, lines->comp_dir));
        SYM_TRY(join_path(&lines->path, directory));
        SYM_TRY(join_path(&lines->path, name));
        SYM_TRY(sym_spend(&lines->unit->file->dwarf->text_left, lines->path.length));
        entry->string = SYM_NONE;
        if (name.size)
            SYM_TRY(sym_intern(&code->strings, lines->path.data, lines->path.length,
                               &entry->string));
        entry->is_joined = true;
    }
    *string = entry->string;
    return SYM_OK;
}

sym_error dw_paths_with_checksums(dw_lines *lines, sym_decoded *code)
{
    for (size_t file = 0; file < lines->files.length; file++) {
        uint32_t string;
        if (SYM_ITEMS(lines->files, path_entry)[file].has_checksum)
            SYM_TRY(dw_file_path(lines, file, code, &string));
    }
    return SYM_OK;
}

static sym_error step_to_row(dw_lines *lines, sym_decoded *code, uint64_t start, const row *from)
{
    uint32_t path = SYM_NONE;
    if (from)
        SYM_TRY(dw_file_path(lines, from->file, code, &path));
    bool is_known = path != SYM_NONE;
    SYM_TRY(sym_step_to(&code->line_steps, start, path, is_known ? from->line : 0));
    SYM_TRY(sym_step_to(&code->column_steps, start,
                        is_known && from->column ? from->column : SYM_NONE, 0));
    return sym_step_to(&code->discriminator_steps, start,
                       is_known && from->discriminator ? from->discriminator : SYM_NONE, 0);
}

/* Copies the rows of one sequence that lie from `start` up to `end`. */
static sym_error copy_rows(dw_lines *lines, sym_decoded *code, sequence s, uint64_t start,
                           uint64_t end)
{
    const row *rows = lines->rows.data;
    uint64_t shift = lines->unit->file->dwarf->shift;
    size_t second = s.first_row + 1, at = s.first_row;
    at += sym_count_up_to(rows + second, s.end_row - second, sizeof *rows, start - shift);
    SYM_TRY(step_to_row(lines, code, start, &rows[at]));
    while (++at < s.end_row && rows[at].address < end - shift)
        SYM_TRY(step_to_row(lines, code, rows[at].address + shift, &rows[at]));
    return SYM_OK;
}

sym_error dw_line_steps(dw_lines *lines, sym_decoded *code)
{
    sym_vec by_sequence = {0};
    sym_error error = sym_spans_to_steps(&lines->spans, &by_sequence);
    const sym_step *steps = by_sequence.data;
    for (size_t i = 0; !error && i < by_sequence.length; i++) {
        if (steps[i].value == SYM_NONE) /* as the last one always is */
            error = step_to_row(lines, code, steps[i].start, NULL);
        else
            error = copy_rows(lines, code,
                              SYM_ITEMS(lines->sequences, sequence)[SYM_NONE - 1 - steps[i].value],
                              steps[i].start, steps[i + 1].start);
    }
    sym_vec_free(&by_sequence);
    return error;
}

void dw_lines_free(dw_lines *lines)
{
    sym_vec *all[] = {&lines->directories, &lines->files, &lines->rows,
                      &lines->sequences,   &lines->path,  &lines->spans};
    for (size_t i = 0; i < sizeof all / sizeof *all; i++)
        sym_vec_free(all[i]);
}
