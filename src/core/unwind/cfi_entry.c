#include "core/unwind/cfi_entry.h"

/* Every function that shares a CIE runs it again. Compilers write about 24 bytes. */
enum { LARGEST_CIE = 512, MOST_REMEMBERED = 16 };
enum { ENCODING_FORM = 0x0f, ENCODING_BASE = 0xf0, BASE_NONE = 0x00, BASE_PC = 0x10 };

static uint64_t read_encoded(sym_cursor *c, uint8_t encoding, uint8_t word_size)
{
    switch (encoding & ENCODING_FORM) {
    case 0x0: return sym_uint(c, word_size);
    case 0x1: return sym_uleb(c);
    case 0x2: return sym_u16(c);
    case 0x3: return sym_u32(c);
    case 0x4:
    case 0xc: return sym_u64(c);
    case 0x9: return (uint64_t)sym_sleb(c);
    case 0xa: return (uint64_t)(int16_t)sym_u16(c);
    case 0xb: return (uint64_t)(int32_t)sym_u32(c);
    default: sym_fail(c); return 0;
    }
}

/* The link-time address of some code, before the section's shift. */
static uint64_t read_address(const sym_cfi_section *section, const sym_fde *fde, sym_cursor *c)
{
    uint64_t base = 0;
    if ((fde->encoding & ENCODING_BASE) == BASE_PC && !c->failed)
        base = section->address + (uint64_t)(c->data + c->position - section->data);
    else if ((fde->encoding & ENCODING_BASE) != BASE_NONE)
        sym_fail(c);
    uint64_t address = base + read_encoded(c, fde->encoding, fde->word_size);
    return fde->word_size == 4 ? (uint32_t)address : address;
}

/* Steps over an entry, and gives what follows its id. `cie_at` is the offset of an FDE's CIE. */
static sym_cursor read_entry(const sym_cfi_section *section, sym_cursor *c, bool *is_cie,
                             uint64_t *cie_at)
{
    uint64_t length = sym_u32(c);
    bool is_wide = length == UINT32_MAX;
    length = is_wide ? sym_u64(c) : length;
    if (!length && section->format == SYM_EH_FRAME_UNSIZED)
        sym_fail(c);
    uint64_t id_at = c->position;
    sym_cursor body = sym_slice(c, length);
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
    fde->has_sized_extras = letters.size && letters.data[0] == 'z';
    sym_skip(&letters, fde->has_sized_extras);
    sym_cursor extras = sym_slice(cie, fde->has_sized_extras ? sym_uleb(cie) : 0);
    while (sym_left(&letters)) {
        switch (sym_u8(&letters)) {
        case 'R': fde->encoding = sym_u8(&extras); break;
        case 'L': sym_skip(&extras, 1); break;
        case 'P': read_encoded(&extras, sym_u8(&extras), fde->word_size); break;
        case 'S': fde->is_signal = true; break;
        case 'B':        /* aarch64 signs with its second key */
        case 'G': break; /* aarch64 tags the stack's memory */
        default: return false;
        }
    }
    return !extras.failed;
}

static bool read_cie(const sym_cfi_section *section, sym_cursor whole, uint64_t at, sym_fde *fde)
{
    bool is_cie;
    sym_seek(&whole, at);
    sym_cursor cie = read_entry(section, &whole, &is_cie, &at);
    uint8_t version = sym_u8(&cie);
    if (!is_cie || cie.size > LARGEST_CIE || version < 1 || version > 4)
        return false;
    sym_cursor letters = sym_until(&cie, 0);
    *fde = (sym_fde){.word_size = version == 4 ? sym_u8(&cie) : section->word_size};
    if (version == 4 && sym_u8(&cie)) /* the size of a segment selector */
        return false;
    fde->code_step = sym_uleb(&cie);
    fde->data_step = (uint64_t)sym_sleb(&cie);
    uint64_t return_column = version == 1 ? sym_u8(&cie) : sym_uleb(&cie);
    fde->return_column = (uint8_t)return_column;
    if (return_column >= SYM_CFI_COLUMNS || !read_augmentation(letters, &cie, fde))
        return false;
    fde->initial = sym_slice(&cie, sym_left(&cie));
    return !cie.failed;
}

bool sym_fde_read(const sym_cfi_section *section, sym_cursor *c, sym_fde *fde)
{
    bool is_cie;
    uint64_t cie_at;
    sym_cursor body = read_entry(section, c, &is_cie, &cie_at);
    if (is_cie || body.failed || !read_cie(section, *c, cie_at, fde))
        return false;
    uint64_t first = read_address(section, fde, &body);
    uint64_t size = read_encoded(&body, fde->encoding, fde->word_size);
    sym_skip(&body, fde->has_sized_extras ? sym_uleb(&body) : 0);
    fde->instructions = sym_slice(&body, sym_left(&body));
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

static sym_rule offset_rule(const program *p, sym_rule_kind kind, uint64_t steps)
{
    return (sym_rule){.kind = kind, .offset = steps * p->fde->data_step};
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
    case 0x05: rule = offset_rule(p, SYM_RULE_AT_OFFSET, sym_uleb(c)); break;
    case 0x06: restore_rule(p, column); return;
    case 0x07: rule.kind = SYM_RULE_UNDEFINED; break;
    case 0x08: break; /* same_value */
    case 0x09: rule = register_rule(sym_uleb(c), 0); break;
    case 0x0c: set_cfa(p, column, sym_uleb(c)); return;
    case 0x0d: set_cfa(p, column, p->now.last_register_cfa.offset); return;
    case 0x10: rule = read_expression_rule(c, SYM_RULE_AT_EXPRESSION); break;
    case 0x11: rule = offset_rule(p, SYM_RULE_AT_OFFSET, sym_leb(c, true)); break;
    case 0x12: set_cfa(p, column, sym_leb(c, true) * p->fde->data_step); return;
    case 0x14: rule = offset_rule(p, SYM_RULE_OFFSET, sym_uleb(c)); break;
    case 0x15: rule = offset_rule(p, SYM_RULE_OFFSET, sym_leb(c, true)); break;
    case 0x16: rule = read_expression_rule(c, SYM_RULE_EXPRESSION); break;
    case 0x2f: rule = offset_rule(p, SYM_RULE_AT_OFFSET, -sym_uleb(c)); break;
    default: sym_fail(c); return;
    }
    set_rule(p, column, rule);
}

/* Runs one instruction, and returns by how many bytes of code it advances. */
static uint64_t run_instruction(program *p, sym_cursor *c)
{
    uint8_t opcode = sym_u8(c), low = opcode & 0x3f;
    uint64_t code_step = p->fde->code_step, cfa_register = p->now.last_register_cfa.operand;
    switch (opcode & 0xc0 ? opcode & 0xc0 : opcode) {
    case 0x40: return low * code_step; /* advance_loc */
    case 0x02: return sym_u8(c) * code_step;
    case 0x03: return sym_u16(c) * code_step;
    case 0x04: return sym_u32(c) * code_step;
    case 0x01: return read_address(p->section, p->fde, c) + p->section->shift - p->address;
    case 0x80: set_rule(p, low, offset_rule(p, SYM_RULE_AT_OFFSET, sym_uleb(c))); break;
    case 0xc0: restore_rule(p, low); break;
    case 0x00: break;
    case 0x0a: /* remember_state */
        if (p->remembered_count < MOST_REMEMBERED)
            p->remembered[p->remembered_count++] = p->now;
        else
            sym_fail(c);
        break;
    case 0x0b: /* restore_state */
        if (p->remembered_count)
            p->now = p->remembered[--p->remembered_count];
        else
            sym_fail(c);
        break;
    case 0x0e: set_cfa(p, cfa_register, sym_uleb(c)); break;
    case 0x13: set_cfa(p, cfa_register, sym_leb(c, true) * p->fde->data_step); break;
    case 0x0f: p->now.cfa = read_expression_rule(c, SYM_RULE_EXPRESSION); break;
    case 0x2c: /* AARCH64_negate_ra_state_with_pc */
    case 0x2d: p->now.is_signed = !p->now.is_signed; break;
    case 0x2e: sym_uleb(c); break; /* GNU_args_size */
    default: run_register_instruction(p, opcode, c);
    }
    return 0;
}

/* On aarch64 the PLT pushes two words, the second being the link register, and enters glibc's
 * `_dl_runtime_resolve`. Its rules leave those words out of the frame, and so above the CFA. */
static sym_rule rule_of(const program *p, uint8_t column)
{
    enum { LINK = 30, SP = 31 };
    const sym_rule *rules = p->now.rules, *cfa = &p->now.cfa;
    bool is_short = p->fde->return_column == LINK && !p->fde->is_signal &&
                    cfa->kind == SYM_RULE_REGISTER && cfa->operand == SP &&
                    rules[LINK].kind == SYM_RULE_AT_OFFSET && rules[LINK].offset == 8;
    if (column == SP && is_short && rules[SP].kind == SYM_RULE_SAME)
        return (sym_rule){.kind = SYM_RULE_OFFSET, .offset = 16};
    return rules[column];
}

static sym_error add_row(const program *p, sym_vec *starts, sym_vec *offsets, sym_vec *rows)
{
    SYM_TRY(SYM_PUSH(starts, uint64_t, starts->length ? p->address : 0));
    SYM_TRY(SYM_PUSH(offsets, uint32_t, (uint32_t)rows->length));
    sym_cfi_row *row = sym_vec_extend(rows, sizeof *row + sizeof p->now.rules, 1);
    if (!row)
        return SYM_NO_MEMORY;
    *row = (sym_cfi_row){
        .cfa = p->now.cfa,
        .return_column = p->fde->return_column,
        .is_signal = p->fde->is_signal,
        .is_signed = p->now.is_signed,
        .is_outermost = p->now.rules[p->fde->return_column].kind == SYM_RULE_UNDEFINED,
        .is_plain = true,
    };
    for (uint8_t column = 0; column < SYM_CFI_COLUMNS; column++) {
        sym_rule rule = rule_of(p, column);
        if (rule.kind != SYM_RULE_SAME) {
            rule.column = column;
            row->rules[row->rule_count++] = rule;
            row->is_plain &= rule.kind == SYM_RULE_AT_OFFSET;
        }
    }
    rows->length -= (SYM_CFI_COLUMNS - row->rule_count) * sizeof(sym_rule);
    return SYM_OK;
}

sym_error sym_fde_compile(const sym_cfi_section *section, const sym_fde *fde, size_t most_bytes,
                          sym_vec *starts, sym_vec *offsets, sym_vec *rows)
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
        SYM_TRY(add_row(&p, starts, offsets, rows));
        p.address += advance;
        if (rows->length > most_bytes)
            sym_fail(&c);
    }
    if (c.failed)
        p.now = no_rules;
    return add_row(&p, starts, offsets, rows);
}
