/* The addresses of an entry: low and high pc, `.debug_ranges` and `.debug_rnglists`. */
#include "core/dwarf/unit.h"

enum { FREE_LIST_SIZE = 64 }; /* a shorter list is not counted against the budget */

typedef struct {
    const dw_unit *unit;
    sym_vec *spans;
    uint64_t value;
    sym_cursor list;
    bool has_bad_index;
} range_reader;

static bool is_address(dw_value value)
{
    return value.form == DW_FORM_addr || value.form == DW_FORM_addrx ||
           value.form == DW_FORM_GNU_addr_index || value.form == DW_FORM_LLVM_addrx_offset ||
           (value.form >= DW_FORM_addrx1 && value.form <= DW_FORM_addrx4);
}

sym_error dw_address(const dw_unit *unit, dw_value value, uint64_t *address)
{
    *address = value.number;
    if (value.form == DW_FORM_addr)
        return SYM_OK;
    SYM_TRY(dw_element(unit->file, unit->file->sections.addr, unit->addr_base, value.number,
                       unit->encoding.address_size, address));
    /* An addend must not lead from where the linker pointed discarded code into live code. */
    if (value.addend && dw_is_code(unit->file->dwarf, *address))
        *address += value.addend;
    return is_address(value) ? SYM_OK : SYM_MALFORMED;
}

/* Linkers point discarded code at 0, 1, -1 or -2, or at its offset in a section. None is code. */
static sym_error add_range(range_reader *r, uint64_t first, uint64_t end)
{
    const sym_dwarf *dwarf = r->unit->file->dwarf;
    if (first >= end || first + dwarf->shift >= end + dwarf->shift || !dw_is_code(dwarf, first))
        return SYM_OK;
    if (r->spans->length > SYM_MOST_STEPS / 4)
        return SYM_TOO_LARGE;
    return SYM_PUSH(r->spans, sym_span, first + dwarf->shift, end + dwarf->shift, r->value);
}

static sym_error read_debug_ranges(range_reader *r)
{
    uint8_t size = r->unit->encoding.address_size;
    uint64_t base = r->unit->low_pc, highest = UINT64_MAX >> (64 - 8 * size);
    for (;;) {
        uint64_t first = sym_uint(&r->list, size), end = sym_uint(&r->list, size);
        if (!first && !end)
            return SYM_OK;
        if (first == highest)
            base = end;
        else if (base < highest - 1)
            SYM_TRY(add_range(r, base + first, base + end));
    }
}

static uint64_t list_address(range_reader *r, bool is_indexed)
{
    uint64_t address;
    if (!is_indexed)
        return sym_uint(&r->list, r->unit->encoding.address_size);
    if (dw_address(r->unit, (dw_value){sym_uleb(&r->list), DW_FORM_addrx, 0}, &address)) {
        r->has_bad_index = !r->list.failed;
        sym_fail(&r->list);
    }
    return address;
}

static sym_error read_debug_rnglists(range_reader *r)
{
    uint64_t base = r->unit->low_pc, first;
    bool is_live = true;
    for (;;) {
        uint8_t kind = sym_u8(&r->list);
        switch (kind) {
        case DW_RLE_end_of_list:
            return SYM_OK;
        case DW_RLE_base_addressx: case DW_RLE_base_address:
            base = list_address(r, kind == DW_RLE_base_addressx);
            is_live = dw_is_code(r->unit->file->dwarf, base);
            break;
        case DW_RLE_startx_endx: case DW_RLE_start_end:
            first = list_address(r, kind == DW_RLE_startx_endx);
            SYM_TRY(add_range(r, first, list_address(r, kind == DW_RLE_startx_endx)));
            break;
        case DW_RLE_startx_length: case DW_RLE_start_length:
            first = list_address(r, kind == DW_RLE_startx_length);
            SYM_TRY(add_range(r, first, first + sym_uleb(&r->list)));
            break;
        case DW_RLE_offset_pair: {
            first = base + sym_uleb(&r->list);
            uint64_t end = base + sym_uleb(&r->list);
            if (is_live)
                SYM_TRY(add_range(r, first, end));
            break;
        }
        default:
            return SYM_MALFORMED;
        }
    }
}

static sym_error find_list(const dw_unit *unit, dw_value value, uint64_t *offset)
{
    *offset = value.number;
    if (unit->encoding.version < 5) {
        *offset += unit->ranges_base;
    } else if (value.form == DW_FORM_rnglistx) {
        SYM_TRY(dw_element(unit->file, unit->file->sections.rnglists, unit->rnglists_base,
                           value.number, unit->encoding.offset_size, offset));
        *offset += unit->rnglists_base;
    }
    return SYM_OK;
}

static sym_error read_list(range_reader *r, dw_value value)
{
    const dw_file *file = r->unit->file;
    bool is_old = r->unit->encoding.version < 5;
    sym_debug_section section = is_old ? file->sections.ranges : file->sections.rnglists;
    size_t span_count = r->spans->length;
    uint64_t offset;
    SYM_TRY(find_list(r->unit, value, &offset));
    r->list = dw_cursor(file, section, offset, FREE_READ_SIZE);
    if (r->list.failed)
        return SYM_MALFORMED;
    sym_error error;
    do {
        r->spans->length = span_count;
        error = is_old ? read_debug_ranges(r) : read_debug_rnglists(r);
        if (r->list.position - offset >= FREE_LIST_SIZE)
            SYM_TRY(sym_spend(&file->dwarf->bytes_left, r->list.position - offset));
    } while (!error && !r->has_bad_index && dw_retry(file, section, offset, &r->list));
    return !error && r->list.failed ? SYM_MALFORMED : error;
}

sym_error dw_ranges(const dw_unit *unit, const dw_entry *entry, uint64_t value, sym_vec *spans)
{
    range_reader r = {.unit = unit, .spans = spans, .value = value};
    if (HAS_SLOT(entry, SLOT_RANGES))
        return read_list(&r, entry->values[SLOT_RANGES]);
    if (!HAS_SLOT(entry, SLOT_LOW_PC) || !HAS_SLOT(entry, SLOT_HIGH_PC))
        return SYM_OK;
    uint64_t first, end;
    SYM_TRY(dw_address(unit, entry->values[SLOT_LOW_PC], &first));
    end = first + entry->values[SLOT_HIGH_PC].number;
    if (is_address(entry->values[SLOT_HIGH_PC]))
        SYM_TRY(dw_address(unit, entry->values[SLOT_HIGH_PC], &end));
    return add_range(&r, first, end);
}
