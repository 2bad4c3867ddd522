/* Abbreviation tables, and the attribute values that they lay out. */
#include "core/dwarf/unit.h"

enum { MOST_ATTRIBUTES = 256 };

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

static uint8_t size_of(uint64_t form, dw_encoding encoding)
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

static sym_error read_abbreviation(dw_unit *unit, sym_cursor *c, uint64_t code)
{
    dw_file *file = unit->file;
    uint64_t tag = sym_uleb(c);
    dw_abbreviation made = {.code = code, .tag = (uint16_t)SYM_MIN(tag, UINT16_MAX),
                            .first_attribute = (uint32_t)file->attributes.length,
                            .has_children = sym_u8(c), .is_fixed = true};
    for (;;) {
        uint64_t name = sym_uleb(c), form = sym_uleb(c);
        if (!name && !form)
            return sym_vec_append(&file->abbreviations, &made, 1, sizeof made);
        if (++made.attribute_count > MOST_ATTRIBUTES || file->attributes.length > SYM_MOST_STEPS)
            return SYM_TOO_LARGE;
        dw_attribute attribute = {.form = (uint16_t)SYM_MIN(form, UINT16_MAX),
                                  .slot = slot_of(name), .size = size_of(form, unit->encoding)};
        if (form == DW_FORM_implicit_const)
            attribute.constant = (uint32_t)sym_sleb(c);
        made.slots |= 1u << attribute.slot;
        made.is_fixed &= attribute.size != VARIABLE_SIZE;
        made.fixed_size += attribute.size;
        SYM_TRY(sym_vec_append(&file->attributes, &attribute, 1, sizeof attribute));
    }
}

static int by_code(const void *left, const void *right)
{
    const dw_abbreviation *a = left, *b = right;
    return (a->code > b->code) - (a->code < b->code);
}

static sym_error read_table(dw_unit *unit, uint64_t offset, dw_abbreviation_table *table)
{
    dw_file *file = unit->file;
    sym_cursor c = dw_cursor(file, file->sections.abbrev, offset);
    size_t first = file->abbreviations.length, start = c.position;
    sym_error error = SYM_OK;
    bool ascends = true;
    for (uint64_t code, last = 0; !error && sym_left(&c) && (code = sym_uleb(&c)); last = code) {
        ascends &= code > last;
        error = file->abbreviations.length > SYM_MOST_STEPS ? SYM_TOO_LARGE
                                                            : read_abbreviation(unit, &c, code);
    }
    sym_error spent = dw_spend(&file->dwarf->bytes_left, c.position - start);
    SYM_TRY(error ? error : c.failed ? SYM_MALFORMED : spent);
    table->first = (uint32_t)first;
    table->count = (uint32_t)(file->abbreviations.length - first);
    if (!ascends)
        qsort(SYM_ITEMS(file->abbreviations, dw_abbreviation) + first, table->count,
              sizeof(dw_abbreviation), by_code);
    return SYM_OK;
}

sym_error dw_load_table(dw_unit *unit, uint64_t offset)
{
    dw_file *file = unit->file;
    dw_encoding e = unit->encoding;
    uint64_t key[] = {offset, (uint64_t)e.version << 16 | e.address_size << 8 | e.offset_size};
    uint32_t id;
    SYM_TRY(dw_spend(&file->dwarf->bytes_left, sizeof key));
    SYM_TRY(sym_intern(&file->table_keys, key, sizeof key, &id));
    if (id == file->tables.length) {
        SYM_TRY(SYM_PUSH(&file->tables, dw_abbreviation_table, 0, 0));
        SYM_TRY(read_table(unit, offset, &SYM_ITEMS(file->tables, dw_abbreviation_table)[id]));
    }
    unit->table = SYM_ITEMS(file->tables, dw_abbreviation_table)[id];
    return SYM_OK;
}

const dw_abbreviation *dw_search_table(const dw_unit *unit, uint64_t code)
{
    if (!unit->table.count)
        return NULL;
    return bsearch(&(dw_abbreviation){.code = code},
                   SYM_ITEMS(unit->file->abbreviations, dw_abbreviation) + unit->table.first,
                   unit->table.count, sizeof(dw_abbreviation), by_code);
}

SYM_INLINE uint64_t read_fixed(sym_cursor *c, uint8_t size)
{
    if (size == 1)
        return sym_u8(c);
    if (size && size <= 8)
        return sym_uint(c, size);
    sym_skip(c, size);
    return 0;
}

dw_value dw_read_value(sym_cursor *c, uint64_t form, dw_encoding encoding)
{
    while (form == DW_FORM_indirect)
        form = sym_uleb(c);
    dw_value value = {.form = (uint16_t)form};
    switch (form) {
    case DW_FORM_string:
        value.number = c->position;
        sym_until(c, 0);
        break;
    case DW_FORM_sdata:
        value.number = (uint64_t)sym_sleb(c);
        break;
    case DW_FORM_udata: case DW_FORM_ref_udata: case DW_FORM_strx: case DW_FORM_addrx:
    case DW_FORM_loclistx: case DW_FORM_rnglistx: case DW_FORM_GNU_addr_index:
    case DW_FORM_GNU_str_index:
        value.number = sym_uleb(c);
        break;
    case DW_FORM_LLVM_addrx_offset:
        value.number = sym_uleb(c);
        value.addend = sym_u32(c);
        break;
    case DW_FORM_block: case DW_FORM_exprloc: sym_skip(c, sym_uleb(c)); break;
    case DW_FORM_block1: sym_skip(c, sym_u8(c)); break;
    case DW_FORM_block2: sym_skip(c, sym_u16(c)); break;
    case DW_FORM_block4: sym_skip(c, sym_u32(c)); break;
    default:
        if (size_of(form, encoding) == VARIABLE_SIZE)
            sym_fail(c);
        else
            value.number = read_fixed(c, size_of(form, encoding));
    }
    return value;
}

void dw_read_attributes(const dw_unit *unit, sym_cursor *c, const dw_abbreviation *abbreviation,
                        dw_entry *entry)
{
    entry->slots = abbreviation->slots;
    entry->tag = abbreviation->tag;
    for (size_t i = 0; i < abbreviation->attribute_count; i++) {
        dw_attribute a =
            SYM_ITEMS(unit->file->attributes, dw_attribute)[abbreviation->first_attribute + i];
        if (a.size == VARIABLE_SIZE)
            entry->values[a.slot] = dw_read_value(c, a.form, unit->encoding);
        else if (a.slot == SLOT_IGNORED)
            sym_skip(c, a.size);
        else
            entry->values[a.slot] = (dw_value){a.constant + read_fixed(c, a.size), a.form, 0};
    }
}

sym_error dw_read_entry(const dw_unit *unit, uint64_t offset, dw_entry *entry)
{
    sym_cursor c = dw_unit_cursor(unit, offset);
    const dw_abbreviation *abbreviation = dw_abbreviation_of(unit, sym_uleb(&c));
    if (!abbreviation || offset < unit->root)
        return SYM_MALFORMED;
    dw_read_attributes(unit, &c, abbreviation, entry);
    if (c.position - offset > FREE_READ_SIZE)
        SYM_TRY(dw_spend(&unit->file->dwarf->bytes_left, c.position - offset));
    return c.failed ? SYM_MALFORMED : SYM_OK;
}

sym_error dw_string(const dw_unit *unit, dw_value value, sym_section source, sym_section *string)
{
    const dw_file *file = unit->file;
    *string = (sym_section){0};
    switch (value.form) {
    case DW_FORM_string: break;
    case DW_FORM_strp: source = file->sections.str; break;
    case DW_FORM_line_strp: source = file->sections.line_str; break;
    case DW_FORM_strp_sup: case DW_FORM_GNU_strp_alt:
        if (!file->supplement)
            return SYM_OK;
        source = file->supplement->sections.str;
        break;
    case DW_FORM_strx: case DW_FORM_strx1: case DW_FORM_strx2: case DW_FORM_strx3:
    case DW_FORM_strx4: case DW_FORM_GNU_str_index: {
        sym_cursor offsets = dw_cursor(file, file->sections.str_offsets, unit->str_offsets_base);
        sym_skip_array(&offsets, value.number, unit->encoding.offset_size);
        value.number = sym_uint(&offsets, unit->encoding.offset_size);
        if (offsets.failed)
            return SYM_MALFORMED;
        source = file->sections.str;
        break;
    }
    default: return SYM_MALFORMED;
    }
    sym_cursor c = dw_cursor(file, source, value.number);
    sym_cursor room = sym_slice(&c, SYM_MIN(sym_left(&c), SYM_LONGEST_NAME + 1));
    sym_cursor text = sym_until(&room, 0);
    if (room.position > FREE_READ_SIZE)
        SYM_TRY(dw_spend(&file->dwarf->bytes_left, room.position));
    *string = (sym_section){text.data, text.size};
    /* Templates can breed names past the limit. Those are left out, and cost the unit nothing. */
    return text.failed && room.size <= SYM_LONGEST_NAME ? SYM_MALFORMED : SYM_OK;
}
