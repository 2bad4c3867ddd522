/* The entries of .eh_frame (Linux Standard Base, "Exception Frames") and .debug_frame (DWARF 5,
 * section 6.4), and the rows that their instructions give. A section's functions are listed
 * when it is opened, and a function's rows are compiled when a stack first reaches it. */
#include "core/unwind/cfi.h"

#include <stdatomic.h>

#include "_lookup.h"
#include "core/base/words.h"
#include "core/dwarf/constants.h"

/* Every function that shares a CIE runs it again. Compilers write about 24 bytes. */
enum { LARGEST_CIE = 512, MOST_REMEMBERED = 16 };
/* The parts of a pointer encoding, and of an instruction's first byte. */
enum { ENCODING_FORMAT = 0x0f, ENCODING_BASE = 0xf0 };
enum { PRIMARY_OPCODE = 0xc0, PRIMARY_OPERAND = 0x3f };
enum { MOST_FUNCTIONS = 1 << 23, MOST_ROW_BYTES = 256 << 20 };

/* A function's FDE, with what its CIE adds. */
typedef struct {
    uint64_t first, last; /* link-time addresses */
    uint64_t code_alignment, data_alignment;
    uint8_t encoding, word_size, return_column;
    bool is_signal, has_augmentation_data;
    sym_cursor initial, instructions;
} sym_fde;

static uint64_t read_encoded(sym_cursor *c, uint8_t encoding, uint8_t word_size)
{
    switch (encoding & ENCODING_FORMAT) {
    case DW_EH_PE_absptr: return sym_uint(c, word_size);
    case DW_EH_PE_uleb128: return sym_uleb(c);
    case DW_EH_PE_udata2: return sym_u16(c);
    case DW_EH_PE_udata4: return sym_u32(c);
    case DW_EH_PE_udata8:
    case DW_EH_PE_sdata8: return sym_u64(c);
    case DW_EH_PE_sleb128: return (uint64_t)sym_sleb(c);
    case DW_EH_PE_sdata2: return (uint64_t)(int16_t)sym_u16(c);
    case DW_EH_PE_sdata4: return (uint64_t)(int32_t)sym_u32(c);
    default: sym_fail(c); return 0;
    }
}

/* The link-time address of some code, before the section's shift. The cursor's positions are
 * those of the section. */
static uint64_t read_address(const sym_cfi_section *section, const sym_fde *fde, sym_cursor *c)
{
    uint64_t base = 0;
    if ((fde->encoding & ENCODING_BASE) == DW_EH_PE_pcrel)
        base = section->address + c->position;
    else if ((fde->encoding & ENCODING_BASE) != DW_EH_PE_absptr)
        sym_fail(c);
    uint64_t address = base + read_encoded(c, fde->encoding, fde->word_size);
    return fde->word_size == 4 ? (uint32_t)address : address;
}

/* Steps over an entry, and gives what follows its id. `cie_at` is the offset of an FDE's CIE. */
static sym_cursor read_entry(const sym_cfi_section *section, sym_cursor *c, bool *is_cie,
                             uint64_t *cie_at)
{
    uint64_t length = sym_u32(c);
    bool is_wide = length == DW_LENGTH_DWARF64;
    length = is_wide ? sym_u64(c) : length;
    if (!length && section->format == SYM_EH_FRAME_UNSIZED)
        sym_fail(c);
    uint64_t id_at = c->position;
    sym_cursor body = sym_part(c, length);
    if (section->format == SYM_DEBUG_FRAME) {
        *cie_at = is_wide ? sym_u64(&body) : sym_u32(&body);
        *is_cie = *cie_at == (is_wide ? UINT64_MAX : UINT32_MAX);
    } else {
        *cie_at = id_at - sym_u32(&body);
        *is_cie = *cie_at == id_at;
    }
    return body;
}

static bool read_augmentation(sym_cursor letters, sym_cursor *cie, sym_fde *fde)
{
    fde->has_augmentation_data = sym_take(&letters, "z");
    sym_cursor data = sym_slice(cie, fde->has_augmentation_data ? sym_uleb(cie) : 0);
    while (sym_left(&letters)) {
        switch (sym_u8(&letters)) {
        case 'R': fde->encoding = sym_u8(&data); break;
        case 'L': sym_skip(&data, 1); break;
        case 'P': read_encoded(&data, sym_u8(&data), fde->word_size); break;
        case 'S': fde->is_signal = true; break;
        case 'B':        /* aarch64 signs with its second key */
        case 'G': break; /* aarch64 tags the stack's memory */
        default: return false;
        }
    }
    return !data.failed;
}

static bool read_cie(const sym_cfi_section *section, sym_cursor entries, uint64_t at, sym_fde *fde)
{
    bool is_cie;
    sym_seek(&entries, at);
    sym_cursor cie = read_entry(section, &entries, &is_cie, &at);
    uint8_t version = sym_u8(&cie);
    if (!is_cie || sym_left(&cie) > LARGEST_CIE || version < 1 || version > 4)
        return false;
    sym_cursor letters = sym_until(&cie, 0);
    *fde = (sym_fde){.word_size = version == 4 ? sym_u8(&cie) : section->word_size};
    if (version == 4 && sym_u8(&cie)) /* the size of a segment selector */
        return false;
    fde->code_alignment = sym_uleb(&cie);
    fde->data_alignment = (uint64_t)sym_sleb(&cie);
    uint64_t return_column = version == 1 ? sym_u8(&cie) : sym_uleb(&cie);
    fde->return_column = (uint8_t)return_column;
    if (return_column >= SYM_CFI_COLUMNS || !read_augmentation(letters, &cie, fde))
        return false;
    fde->initial = cie;
    return !cie.failed;
}

/* Reads the entry at the cursor, which spans the whole section, and steps over it. False unless it
 * is a sound FDE. */
static bool read_fde(const sym_cfi_section *section, sym_cursor *c, sym_fde *fde)
{
    bool is_cie;
    uint64_t cie_at;
    sym_cursor body = read_entry(section, c, &is_cie, &cie_at);
    if (is_cie || body.failed || !read_cie(section, *c, cie_at, fde))
        return false;
    uint64_t first = read_address(section, fde, &body);
    uint64_t size = read_encoded(&body, fde->encoding, fde->word_size);
    sym_skip(&body, fde->has_augmentation_data ? sym_uleb(&body) : 0);
    fde->instructions = body;
    fde->first = first + section->shift;
    fde->last = fde->first + size - 1;
    /* Linkers leave the entries of functions that they dropped at address 0. */
    return !body.failed && first && size && fde->first <= fde->last;
}

typedef struct {
    sym_rule cfa, rules[SYM_CFI_COLUMNS];
    sym_rule last_register_cfa; /* an instruction may change half of it after an expression */
    bool is_signed;
} rule_set;

typedef struct {
    const sym_cfi_section *section;
    const sym_fde *fde;
    uint64_t address;
    rule_set now, initial, remembered[MOST_REMEMBERED];
    unsigned remembered_count;
} program;

static void set_rule(program *p, uint64_t column, sym_rule rule)
{
    if (column < SYM_CFI_COLUMNS)
        p->now.rules[column] = rule;
}

static void restore_rule(program *p, uint64_t column)
{
    if (column < SYM_CFI_COLUMNS)
        p->now.rules[column] = p->initial.rules[column];
}

static uint64_t read_offset(const program *p, sym_cursor *c)
{
    return sym_uleb(c) * p->fde->data_alignment;
}

static uint64_t read_signed_offset(const program *p, sym_cursor *c)
{
    return (uint64_t)sym_sleb(c) * p->fde->data_alignment;
}

static sym_rule saved_at(uint64_t offset)
{
    return (sym_rule){.kind = SYM_RULE_AT_OFFSET, .offset = offset};
}

static sym_rule cfa_plus(uint64_t offset)
{
    return (sym_rule){.kind = SYM_RULE_OFFSET, .offset = offset};
}

static sym_rule register_rule(uint64_t number, uint64_t offset)
{
    uint32_t operand = (uint32_t)SYM_MIN(number, UINT32_MAX);
    return (sym_rule){.kind = SYM_RULE_REGISTER, .operand = operand, .offset = offset};
}

static sym_rule read_expression_rule(sym_cursor *c, sym_rule_kind kind)
{
    sym_cursor code = sym_slice(c, sym_uleb(c));
    return (sym_rule){.kind = kind, .operand = (uint32_t)code.size, .expression = code.data};
}

static void set_cfa(program *p, uint64_t number, uint64_t offset)
{
    p->now.cfa = p->now.last_register_cfa = register_rule(number, offset);
}

/* Runs an instruction that has a register as its first operand. */
static void run_register_instruction(program *p, uint8_t opcode, sym_cursor *c)
{
    uint64_t column = sym_uleb(c);
    sym_rule rule = {.kind = SYM_RULE_SAME};
    switch (opcode) {
    case DW_CFA_def_cfa: set_cfa(p, column, sym_uleb(c)); return;
    case DW_CFA_def_cfa_sf: set_cfa(p, column, read_signed_offset(p, c)); return;
    case DW_CFA_def_cfa_register: set_cfa(p, column, p->now.last_register_cfa.offset); return;
    case DW_CFA_restore_extended: restore_rule(p, column); return;
    case DW_CFA_same_value: break;
    case DW_CFA_undefined: rule.kind = SYM_RULE_UNDEFINED; break;
    case DW_CFA_register: rule = register_rule(sym_uleb(c), 0); break;
    case DW_CFA_offset_extended: rule = saved_at(read_offset(p, c)); break;
    case DW_CFA_offset_extended_sf: rule = saved_at(read_signed_offset(p, c)); break;
    case DW_CFA_GNU_negative_offset_extended: rule = saved_at(-read_offset(p, c)); break;
    case DW_CFA_val_offset: rule = cfa_plus(read_offset(p, c)); break;
    case DW_CFA_val_offset_sf: rule = cfa_plus(read_signed_offset(p, c)); break;
    case DW_CFA_expression: rule = read_expression_rule(c, SYM_RULE_AT_EXPRESSION); break;
    case DW_CFA_val_expression: rule = read_expression_rule(c, SYM_RULE_EXPRESSION); break;
    default: sym_fail(c); return;
    }
    set_rule(p, column, rule);
}

/* Runs one instruction, and returns by how many bytes of code it advances. */
static uint64_t run_instruction(program *p, sym_cursor *c)
{
    uint8_t opcode = sym_u8(c), operand = opcode & PRIMARY_OPERAND;
    uint64_t alignment = p->fde->code_alignment, cfa_register = p->now.last_register_cfa.operand;
    switch (opcode & PRIMARY_OPCODE ? opcode & PRIMARY_OPCODE : opcode) {
    case DW_CFA_advance_loc: return operand * alignment;
    case DW_CFA_advance_loc1: return sym_u8(c) * alignment;
    case DW_CFA_advance_loc2: return sym_u16(c) * alignment;
    case DW_CFA_advance_loc4: return sym_u32(c) * alignment;
    case DW_CFA_set_loc:
        return read_address(p->section, p->fde, c) + p->section->shift - p->address;
    case DW_CFA_offset: set_rule(p, operand, saved_at(read_offset(p, c))); break;
    case DW_CFA_restore: restore_rule(p, operand); break;
    case DW_CFA_nop: break;
    case DW_CFA_remember_state:
        if (p->remembered_count < MOST_REMEMBERED)
            p->remembered[p->remembered_count++] = p->now;
        else
            sym_fail(c);
        break;
    case DW_CFA_restore_state:
        if (p->remembered_count)
            p->now = p->remembered[--p->remembered_count];
        else
            sym_fail(c);
        break;
    case DW_CFA_def_cfa_offset: set_cfa(p, cfa_register, sym_uleb(c)); break;
    case DW_CFA_def_cfa_offset_sf: set_cfa(p, cfa_register, read_signed_offset(p, c)); break;
    case DW_CFA_def_cfa_expression:
        p->now.cfa = read_expression_rule(c, SYM_RULE_EXPRESSION);
        break;
    case DW_CFA_AARCH64_negate_ra_state_with_pc:
    case DW_CFA_AARCH64_negate_ra_state: p->now.is_signed = !p->now.is_signed; break;
    case DW_CFA_GNU_args_size: sym_uleb(c); break;
    default: run_register_instruction(p, opcode, c);
    }
    return 0;
}

/* On aarch64 the PLT pushes two words, the second being the link register, and enters glibc's
 * `_dl_runtime_resolve`. Its rules leave those words out of the frame, and so above the CFA. */
static sym_rule rule_of(const program *p, uint8_t column)
{
    enum { LINK = DW_AARCH64_LR, SP = DW_AARCH64_SP };
    const sym_rule *rules = p->now.rules, *cfa = &p->now.cfa;
    bool is_short = p->fde->return_column == LINK && !p->fde->is_signal &&
                    cfa->kind == SYM_RULE_REGISTER && cfa->operand == SP &&
                    rules[LINK].kind == SYM_RULE_AT_OFFSET && rules[LINK].offset == 8;
    if (column == SP && is_short && rules[SP].kind == SYM_RULE_SAME)
        return cfa_plus(16);
    return rules[column];
}

typedef struct {
    sym_vec starts, offsets; /* each row's uint64 first address, and its uint32 place in `rows` */
    sym_vec rows;            /* bytes */
} compiled_function;

static sym_error add_row(const program *p, compiled_function *function)
{
    sym_vec *rows = &function->rows;
    SYM_TRY(SYM_PUSH(&function->starts, uint64_t, p->address));
    SYM_TRY(SYM_PUSH(&function->offsets, uint32_t, (uint32_t)rows->length));
    sym_cfi_row *row = sym_vec_extend(rows, sizeof *row + sizeof p->now.rules, 1);
    if (!row)
        return SYM_NO_MEMORY;
    *row = (sym_cfi_row){
        .cfa = p->now.cfa,
        .return_column = p->fde->return_column,
        .is_signal = p->fde->is_signal,
        .is_signed = p->now.is_signed,
        .is_outermost = p->now.rules[p->fde->return_column].kind == SYM_RULE_UNDEFINED,
    };
    for (uint8_t column = 0; column < SYM_CFI_COLUMNS; column++) {
        sym_rule rule = rule_of(p, column);
        if (rule.kind != SYM_RULE_SAME) {
            rule.column = column;
            row->rules[row->rule_count++] = rule;
        }
    }
    rows->length -= (SYM_CFI_COLUMNS - row->rule_count) * sizeof(sym_rule);
    return SYM_OK;
}

/* Damage, or `most_bytes` of rows, ends them with a row that has no CFA. */
static sym_error add_rows(const sym_cfi_section *section, const sym_fde *fde, size_t most_bytes,
                          compiled_function *function)
{
    const rule_set no_rules = {.cfa.kind = SYM_RULE_UNDEFINED};
    program p = {.section = section, .fde = fde, .address = fde->first, .now = no_rules};
    sym_cursor initial = fde->initial, c = fde->instructions;
    while (sym_left(&initial))
        run_instruction(&p, &initial);
    p.initial = p.now;
    if (initial.failed)
        sym_fail(&c);
    while (sym_left(&c)) {
        uint64_t advance = run_instruction(&p, &c);
        if (!advance || c.failed)
            continue;
        if (advance > fde->last - p.address)
            break;
        SYM_TRY(add_row(&p, function));
        p.address += advance;
        if (function->rows.length > most_bytes)
            sym_fail(&c);
    }
    if (c.failed)
        p.now = no_rules;
    return add_row(&p, function);
}

typedef struct {
    sym_cfi_section section;
    sym_vec starts, owners; /* its functions, as `sym_tree_flatten` gives them */
    sym_vec offsets;        /* uint64: each function's FDE */
    _Atomic(compiled_function *) *compiled;
} indexed_section;

struct sym_cfi {
    atomic_size_t row_bytes;
    size_t count;
    indexed_section sections[];
};

/* The place of the last of these ascending starts that is not above an address. */
static size_t segment_at(sym_vec starts, uint64_t address)
{
    size_t first = 0;
    for (size_t count = starts.length, half; (half = count / 2); count -= half)
        if (SYM_ITEMS(starts, uint64_t)[first + half] <= address)
            first += half;
    return first;
}

static void free_function(compiled_function *function)
{
    if (function) {
        sym_vec_free(&function->starts);
        sym_vec_free(&function->offsets);
        sym_vec_free(&function->rows);
        free(function);
    }
}

static sym_cursor section_cursor(const sym_cfi_section *section)
{
    return sym_cursor_over(section->data, section->size, section->big_endian);
}

/* `firsts` and `lasts` are room to work in. */
static sym_error index_section(indexed_section *index, sym_vec *firsts, sym_vec *lasts)
{
    firsts->length = lasts->length = 0;
    for (sym_cursor c = section_cursor(&index->section); sym_left(&c);) {
        uint64_t offset = c.position;
        sym_fde fde;
        if (!read_fde(&index->section, &c, &fde))
            continue;
        if (firsts->length == MOST_FUNCTIONS)
            return SYM_TOO_LARGE;
        SYM_TRY(SYM_PUSH(firsts, uint64_t, fde.first));
        SYM_TRY(SYM_PUSH(lasts, uint64_t, fde.last));
        SYM_TRY(SYM_PUSH(&index->offsets, uint64_t, offset));
    }
    index->compiled = calloc(firsts->length + 1, sizeof *index->compiled);
    if (!index->compiled)
        return SYM_NO_MEMORY;
    return sym_tree_flatten(firsts->data, lasts->data, firsts->length, &index->starts,
                            &index->owners);
}

sym_error sym_cfi_open(const sym_cfi_section *sections, size_t count, sym_cfi **out)
{
    sym_cfi *cfi = calloc(1, sizeof *cfi + count * sizeof *cfi->sections);
    if (!cfi)
        return SYM_NO_MEMORY;
    sym_vec firsts = {0}, lasts = {0};
    sym_error error = SYM_OK;
    for (; !error && cfi->count < count; cfi->count++) {
        cfi->sections[cfi->count].section = sections[cfi->count];
        error = index_section(&cfi->sections[cfi->count], &firsts, &lasts);
    }
    sym_vec_free(&firsts);
    sym_vec_free(&lasts);
    if (error)
        sym_cfi_free(cfi);
    else
        *out = cfi;
    return error;
}

void sym_cfi_free(sym_cfi *cfi)
{
    for (indexed_section *index = cfi->sections; index < cfi->sections + cfi->count; index++) {
        for (size_t i = 0; index->compiled && i < index->offsets.length; i++)
            free_function(index->compiled[i]);
        free(index->compiled);
        sym_vec_free(&index->starts);
        sym_vec_free(&index->owners);
        sym_vec_free(&index->offsets);
    }
    free(cfi);
}

/* Two threads may compile one function at once. The first to finish publishes its rows, so there
 * is no lock for a fork to inherit. */
static sym_error compile(sym_cfi *cfi, indexed_section *index, uint32_t number)
{
    compiled_function *function = calloc(1, sizeof *function), *none = NULL;
    if (!function)
        return SYM_NO_MEMORY;
    sym_cursor c = section_cursor(&index->section);
    sym_seek(&c, SYM_ITEMS(index->offsets, uint64_t)[number]);
    sym_fde fde;
    read_fde(&index->section, &c, &fde); /* sound, since it was listed */
    size_t spent = cfi->row_bytes, room = MOST_ROW_BYTES - SYM_MIN(spent, MOST_ROW_BYTES);
    sym_error error = add_rows(&index->section, &fde, room, function);
    if (!error && atomic_compare_exchange_strong(&index->compiled[number], &none, function))
        cfi->row_bytes += function->rows.capacity;
    else
        free_function(function);
    return error;
}

sym_error sym_cfi_find(sym_cfi *cfi, uint64_t link_address, const sym_cfi_row **row)
{
    *row = NULL;
    for (size_t i = 0; i < cfi->count && !*row; i++) {
        indexed_section *index = &cfi->sections[i];
        size_t segment = segment_at(index->starts, link_address);
        uint32_t number = SYM_ITEMS(index->owners, uint32_t)[segment];
        if (number == SYM_NONE)
            continue;
        if (!index->compiled[number])
            SYM_TRY(compile(cfi, index, number));
        const compiled_function *function = index->compiled[number];
        const uint32_t *offsets = function->offsets.data;
        uint32_t offset = offsets[segment_at(function->starts, link_address)];
        *row = (const sym_cfi_row *)(SYM_ITEMS(function->rows, uint8_t) + offset);
    }
    return SYM_OK;
}

uint64_t sym_cfi_range_start(const sym_cfi *cfi, uint64_t link_address)
{
    uint64_t start = 0;
    for (size_t i = 0; i < cfi->count; i++) {
        sym_vec starts = cfi->sections[i].starts;
        uint64_t segment_start = SYM_ITEMS(starts, uint64_t)[segment_at(starts, link_address)];
        start = SYM_MAX(start, segment_start);
    }
    return start;
}
