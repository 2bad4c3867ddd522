/* Tables of abbreviations, which lay out the attributes of entries. */
#include "core/dwarf/unit.h"

enum { MOST_ATTRIBUTES = 256, USUAL_TABLE_SIZE = 8192 };

static dw_slot slot_of(uint64_t attribute)
{
    switch (attribute) {
    case DW_AT_name: return SLOT_NAME;
    case DW_AT_stmt_list: return SLOT_STMT_LIST;
    case DW_AT_low_pc: return SLOT_LOW_PC;
    case DW_AT_high_pc: return SLOT_HIGH_PC;
    case DW_AT_language: return SLOT_LANGUAGE;
    case DW_AT_comp_dir: return SLOT_COMP_DIR;
    case DW_AT_abstract_origin: case DW_AT_specification: return SLOT_ORIGIN;
    case DW_AT_ranges: return SLOT_RANGES;
    case DW_AT_call_file: return SLOT_CALL_FILE;
    case DW_AT_call_line: return SLOT_CALL_LINE;
    case DW_AT_call_column: return SLOT_CALL_COLUMN;
    case DW_AT_decl_line: return SLOT_DECL_LINE;
    case DW_AT_linkage_name: case DW_AT_MIPS_linkage_name: return SLOT_LINKAGE_NAME;
    case DW_AT_str_offsets_base: return SLOT_STR_OFFSETS_BASE;
    case DW_AT_addr_base: case DW_AT_GNU_addr_base: return SLOT_ADDR_BASE;
    case DW_AT_rnglists_base: return SLOT_RNGLISTS_BASE;
    case DW_AT_dwo_name: case DW_AT_GNU_dwo_name: return SLOT_DWO_NAME;
    case DW_AT_GNU_dwo_id: return SLOT_DWO_ID;
    case DW_AT_GNU_ranges_base: return SLOT_GNU_RANGES_BASE;
    default: return SLOT_IGNORED;
    }
}

uint8_t dw_size_of(uint64_t form, dw_encoding encoding)
{
    switch (form) {
    case DW_FORM_flag_present: case DW_FORM_implicit_const:
        return 0;
    case DW_FORM_data1: case DW_FORM_ref1: case DW_FORM_flag: case DW_FORM_strx1:
    case DW_FORM_addrx1:
        return 1;
    case DW_FORM_data2: case DW_FORM_ref2: case DW_FORM_strx2: case DW_FORM_addrx2:
        return 2;
    case DW_FORM_strx3: case DW_FORM_addrx3:
        return 3;
    case DW_FORM_data4: case DW_FORM_ref4: case DW_FORM_ref_sup4: case DW_FORM_strx4:
    case DW_FORM_addrx4:
        return 4;
    case DW_FORM_data8: case DW_FORM_ref8: case DW_FORM_ref_sup8: case DW_FORM_ref_sig8:
        return 8;
    case DW_FORM_data16:
        return 16;
    case DW_FORM_addr:
        return encoding.address_size;
    case DW_FORM_ref_addr:
        return encoding.version == 2 ? encoding.address_size : encoding.offset_size;
    case DW_FORM_strp: case DW_FORM_line_strp: case DW_FORM_strp_sup: case DW_FORM_sec_offset:
    case DW_FORM_GNU_ref_alt: case DW_FORM_GNU_strp_alt:
        return encoding.offset_size;
    default:
        return VARIABLE_SIZE;
    }
}

typedef struct {
    uint64_t name, form;
    uint32_t constant;
} specification;

/* False at the end of an abbreviation's attributes. */
SYM_INLINE bool read_specification(sym_cursor *c, specification *s)
{
    s->name = sym_uleb(c);
    s->form = sym_uleb(c);
    s->constant = s->form == DW_FORM_implicit_const ? (uint32_t)sym_sleb(c) : 0;
    return s->name || s->form;
}

static sym_error read_abbreviation(sym_cursor *c, uint64_t code, dw_encoding encoding,
                                   dw_table *table)
{
    uint64_t tag = sym_uleb(c);
    dw_abbreviation made = {.code = code, .tag = (uint16_t)SYM_MIN(tag, UINT16_MAX),
                            .first_attribute = (uint32_t)table->attributes.length,
                            .has_children = sym_u8(c), .is_fixed = true};
    for (specification s; read_specification(c, &s);) {
        if (++made.attribute_count > MOST_ATTRIBUTES)
            return SYM_TOO_LARGE;
        dw_attribute attribute = {(uint16_t)SYM_MIN(s.form, UINT16_MAX), slot_of(s.name),
                                  dw_size_of(s.form, encoding), s.constant};
        made.slots |= 1u << attribute.slot;
        made.is_fixed &= attribute.size != VARIABLE_SIZE;
        made.fixed_size += attribute.size;
        SYM_TRY(sym_vec_append(&table->attributes, &attribute, 1, sizeof attribute));
    }
    if (table->abbreviations.length > SYM_MOST_STEPS || table->attributes.length > SYM_MOST_STEPS)
        return SYM_TOO_LARGE;
    return sym_vec_append(&table->abbreviations, &made, 1, sizeof made);
}

static int by_code(const void *left, const void *right)
{
    const dw_abbreviation *a = left, *b = right;
    return (a->code > b->code) - (a->code < b->code);
}

static sym_error read_all(sym_cursor *c, const dw_unit *unit, dw_table *table)
{
    size_t section_end = unit->file->sections.abbrev.size; /* which ends a table too */
    bool ascends = true;
    for (uint64_t code, last = 0; c->position < section_end && (code = sym_uleb(c)); last = code) {
        ascends &= code > last;
        SYM_TRY(read_abbreviation(c, code, unit->encoding, table));
    }
    if (!ascends)
        qsort(table->abbreviations.data, table->abbreviations.length, sizeof(dw_abbreviation),
              by_code);
    return SYM_OK;
}

static sym_error read_one(sym_cursor *c, const dw_unit *unit, uint64_t wanted, dw_table *table)
{
    sym_cursor copy = *c; /* which can stay in registers */
    uint64_t code;
    while ((code = sym_uleb(&copy)) && code != wanted) {
        sym_uleb(&copy); /* the tag */
        sym_u8(&copy);   /* whether it has children */
        for (specification s; read_specification(&copy, &s);)
            continue;
    }
    *c = copy;
    return code ? read_abbreviation(c, code, unit->encoding, table) : SYM_OK;
}

sym_error dw_read_table(const dw_unit *unit, uint64_t code, dw_table *table)
{
    const dw_file *file = unit->file;
    uint64_t offset = dw_listed_table_of(unit)->offset;
    SYM_TRY(sym_spend(&file->dwarf->bytes_left, 0));
    sym_cursor c = dw_cursor(file, file->sections.abbrev, offset, USUAL_TABLE_SIZE);
    if (c.failed)
        return SYM_MALFORMED;
    do {
        table->abbreviations.length = table->attributes.length = 0;
        sym_error error = code ? read_one(&c, unit, code, table) : read_all(&c, unit, table);
        sym_error spent = sym_spend(&file->dwarf->bytes_left, c.position - offset);
        SYM_TRY(error ? error : spent);
    } while (dw_retry(file, file->sections.abbrev, offset, &c));
    return c.failed ? SYM_MALFORMED : SYM_OK;
}

sym_error dw_list_table(dw_unit *unit, uint64_t offset)
{
    dw_file *file = unit->file;
    dw_encoding e = unit->encoding;
    uint64_t key[] = {offset, (uint64_t)e.version << 16 | e.address_size << 8 | e.offset_size};
    SYM_TRY(sym_spend(&file->dwarf->bytes_left, sizeof key));
    SYM_TRY(sym_intern(&file->table_keys, key, sizeof key, &unit->table));
    if (unit->table == file->tables.length)
        return SYM_PUSH(&file->tables, dw_listed_table, .offset = offset);
    dw_listed_table_of(unit)->is_shared = true;
    return SYM_OK;
}

sym_error dw_table_of(const dw_unit *unit, const dw_table **table)
{
    dw_table **parsed = &dw_listed_table_of(unit)->parsed, *none = NULL;
    if ((*table = __atomic_load_n(parsed, __ATOMIC_ACQUIRE)))
        return SYM_OK;
    dw_table *mine = SYM_ARRAY(dw_table, 1);
    if (!mine)
        return SYM_NO_MEMORY;
    sym_error error = dw_read_table(unit, 0, mine);
    if (error)
        dw_table_free(mine);
    if (error == SYM_NO_MEMORY ||
        !__atomic_compare_exchange_n(parsed, &none, mine, false, __ATOMIC_RELEASE,
                                     __ATOMIC_RELAXED)) {
        dw_table_free(mine);
        free(mine);
    }
    *table = __atomic_load_n(parsed, __ATOMIC_ACQUIRE);
    return error;
}

const dw_abbreviation *dw_search_table(const dw_table *table, uint64_t code)
{
    if (!table->abbreviations.length)
        return NULL;
    return bsearch(&(dw_abbreviation){.code = code}, table->abbreviations.data,
                   table->abbreviations.length, sizeof(dw_abbreviation), by_code);
}

void dw_table_free(dw_table *table)
{
    sym_vec_free(&table->abbreviations);
    sym_vec_free(&table->attributes);
}

void dw_forget_table(dw_listed_table *listed)
{
    if (listed->parsed)
        dw_table_free(listed->parsed);
    free(listed->parsed);
    listed->parsed = NULL;
}
