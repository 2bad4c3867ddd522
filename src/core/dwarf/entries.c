/* Entries, and the values of their attributes. */
#include "core/dwarf/unit.h"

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
        if (dw_size_of(form, encoding) == VARIABLE_SIZE)
            sym_fail(c);
        else
            value.number = read_fixed(c, dw_size_of(form, encoding));
    }
    return value;
}

void dw_read_attributes(const dw_unit *unit, const dw_table *table,
                        const dw_abbreviation *abbreviation, sym_cursor *c, dw_entry *entry)
{
    entry->slots = abbreviation->slots;
    entry->tag = abbreviation->tag;
    const dw_attribute *attributes = table->attributes.data;
    for (size_t i = 0; i < abbreviation->attribute_count; i++) {
        dw_attribute a = attributes[abbreviation->first_attribute + i];
        if (a.size == VARIABLE_SIZE)
            entry->values[a.slot] = dw_read_value(c, a.form, unit->encoding);
        else if (a.slot == SLOT_IGNORED)
            sym_skip(c, a.size);
        else
            entry->values[a.slot] = (dw_value){a.constant + read_fixed(c, a.size), a.form, 0};
    }
}

static sym_error read_entry(const dw_unit *unit, const dw_table *table, uint64_t offset,
                            dw_entry *entry)
{
    sym_debug_section info = dw_unit_section(unit);
    sym_cursor c = dw_cursor(unit->file, info, offset, FREE_READ_SIZE);
    do {
        if (c.size - c.position > FREE_READ_SIZE)
            SYM_TRY(sym_spend(&unit->file->dwarf->bytes_left, c.size - c.position));
        const dw_abbreviation *abbreviation = dw_abbreviation_of(table, sym_uleb(&c));
        if (!abbreviation || offset < unit->root)
            return SYM_MALFORMED;
        dw_read_attributes(unit, table, abbreviation, &c, entry);
    } while (dw_retry(unit->file, info, offset, &c));
    return c.failed ? SYM_MALFORMED : SYM_OK;
}

sym_error dw_read_entry(const dw_unit *unit, uint64_t offset, dw_entry *entry)
{
    const dw_table *table;
    SYM_TRY(dw_table_of(unit, &table));
    return read_entry(unit, table, offset, entry);
}

sym_error dw_read_root(const dw_unit *unit, dw_entry *root)
{
    if (dw_listed_table_of(unit)->is_shared)
        return dw_read_entry(unit, unit->root, root);
    sym_cursor c = dw_cursor(unit->file, dw_unit_section(unit), unit->root, FREE_READ_SIZE);
    dw_table table = {0};
    uint64_t code = sym_uleb(&c);
    sym_error error = code ? dw_read_table(unit, code, &table) : SYM_MALFORMED;
    if (!error)
        error = read_entry(unit, &table, unit->root, root);
    dw_table_free(&table);
    return error;
}

static sym_error string_at(const dw_file *file, sym_debug_section source, uint64_t offset,
                           sym_section *string)
{
    bool has_room = offset < source.size && source.size - offset > SYM_LONGEST_NAME;
    if (has_room)
        source.size = offset + SYM_LONGEST_NAME + 1;
    sym_cursor c = dw_cursor(file, source, offset, FREE_READ_SIZE), text;
    do {
        text = sym_until(&c, 0);
    } while (dw_retry(file, source, offset, &c));
    *string = (sym_section){text.data, text.size};
    /* Templates can breed names past the limit. Those are left out, and cost the unit nothing. */
    if (text.failed && !has_room)
        return SYM_MALFORMED;
    uint64_t size = c.position - offset;
    return size > FREE_READ_SIZE ? sym_spend(&file->dwarf->bytes_left, size) : SYM_OK;
}

sym_error dw_string(const dw_unit *unit, dw_value value, const sym_debug_section *source,
                    sym_section *string)
{
    const dw_file *file = unit->file;
    *string = (sym_section){0};
    switch (value.form) {
    case DW_NO_FORM: return SYM_OK;
    case DW_FORM_string: break;
    case DW_FORM_strp: source = &file->sections.str; break;
    case DW_FORM_line_strp: source = &file->sections.line_str; break;
    case DW_FORM_strp_sup: case DW_FORM_GNU_strp_alt:
        if (!file->supplement)
            return SYM_OK;
        source = &file->supplement->sections.str;
        break;
    case DW_FORM_strx: case DW_FORM_strx1: case DW_FORM_strx2: case DW_FORM_strx3:
    case DW_FORM_strx4: case DW_FORM_GNU_str_index:
        SYM_TRY(dw_element(file, file->sections.str_offsets, unit->str_offsets_base, value.number,
                           unit->encoding.offset_size, &value.number));
        source = &file->sections.str;
        break;
    default: return SYM_MALFORMED;
    }
    return string_at(file, *source, value.number, string);
}
