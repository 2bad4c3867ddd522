/* What the parts of the DWARF decoder share: files, units and their entries. */
#ifndef SYM_UNIT_H
#define SYM_UNIT_H

#include "core/base/cursor.h"
#include "core/dwarf/dwarf.h"

enum {
    DW_TAG_class_type = 0x02,
    DW_TAG_enumeration_type = 0x04,
    DW_TAG_compile_unit = 0x11,
    DW_TAG_structure_type = 0x13,
    DW_TAG_union_type = 0x17,
    DW_TAG_inlined_subroutine = 0x1d,
    DW_TAG_module = 0x1e,
    DW_TAG_subprogram = 0x2e,
    DW_TAG_namespace = 0x39,
    DW_TAG_skeleton_unit = 0x4a,
};

enum {
    DW_FORM_addr = 0x01, DW_FORM_block2 = 0x03, DW_FORM_block4, DW_FORM_data2, DW_FORM_data4,
    DW_FORM_data8, DW_FORM_string, DW_FORM_block, DW_FORM_block1, DW_FORM_data1, DW_FORM_flag,
    DW_FORM_sdata, DW_FORM_strp, DW_FORM_udata, DW_FORM_ref_addr, DW_FORM_ref1, DW_FORM_ref2,
    DW_FORM_ref4, DW_FORM_ref8, DW_FORM_ref_udata, DW_FORM_indirect, DW_FORM_sec_offset,
    DW_FORM_exprloc, DW_FORM_flag_present, DW_FORM_strx, DW_FORM_addrx, DW_FORM_ref_sup4,
    DW_FORM_strp_sup, DW_FORM_data16, DW_FORM_line_strp, DW_FORM_ref_sig8, DW_FORM_implicit_const,
    DW_FORM_loclistx, DW_FORM_rnglistx, DW_FORM_ref_sup8, DW_FORM_strx1, DW_FORM_strx2,
    DW_FORM_strx3, DW_FORM_strx4, DW_FORM_addrx1, DW_FORM_addrx2, DW_FORM_addrx3, DW_FORM_addrx4,
    DW_FORM_GNU_addr_index = 0x1f01, DW_FORM_GNU_str_index,
    DW_FORM_GNU_ref_alt = 0x1f20, DW_FORM_GNU_strp_alt,
};

/* The attributes that are kept when an entry is read. */
typedef enum {
    DW_IGNORED, DW_NAME, DW_LINKAGE_NAME, DW_ORIGIN, DW_LOW_PC, DW_HIGH_PC, DW_RANGES, DW_CALL_FILE,
    DW_CALL_LINE, DW_STMT_LIST, DW_COMP_DIR, DW_LANGUAGE, DW_STR_OFFSETS_BASE, DW_ADDR_BASE,
    DW_RNGLISTS_BASE, DW_GNU_RANGES_BASE, DW_DWO_NAME, DW_DWO_ID, DW_SLOTS
} dw_slot;

#define DW_HAS(holder, slot) ((holder)->slots >> (slot) & 1)
#define DW_VARIABLE 0xff

typedef struct {
    uint16_t form;
    uint8_t slot, size; /* the size is DW_VARIABLE where it depends on the value */
    uint32_t constant;
} dw_attribute;

typedef struct {
    uint64_t code;
    uint32_t first_attribute, slots;
    uint16_t tag, attribute_count, fixed_size;
    bool has_children, is_fixed;
} dw_abbreviation;

typedef struct {
    uint32_t first, count;
} dw_table;

/* For DW_FORM_string, the number is where the string lies in the cursor that it was read from. */
typedef struct {
    uint64_t number;
    uint16_t form;
} dw_value;

typedef struct {
    uint32_t slots;
    uint16_t tag;
    dw_value values[DW_SLOTS];
} dw_entry;

typedef struct {
    uint8_t version, address_size, offset_size;
} dw_encoding;

typedef struct dw_file {
    sym_dwarf *dwarf;
    sym_dwarf_sections sections;
    struct dw_file *supplement;
    sym_vec units, abbreviations, attributes, tables;
    sym_interner table_keys;
} dw_file;

/* An entry that encloses functions, such as a namespace. Offsets are in `.debug_info`. */
typedef struct {
    uint64_t offset, end;
    uint32_t parent;
} dw_container;

typedef struct dw_unit {
    dw_file *file;
    uint64_t offset, root, end;
    dw_encoding encoding;
    dw_table table;
    bool has_lines, is_c;
    uint64_t low_pc, line_offset, str_offsets_base, addr_base, rnglists_base, ranges_base;
    uint64_t gnu_ranges_base, dwo_id;
    sym_section comp_dir, dwo_name;
    struct dw_unit *split;
    sym_vec *outline; /* dw_container, ascending; set once, by whichever thread needs it first */
} dw_unit;

struct sym_dwarf {
    dw_file main, supplement;
    const sym_tree *code;
    uint64_t shift;
    /* Units may share tables, lists and strings, so a small file could ask for endless work. */
    int64_t bytes_left, steps_left, text_left;
};

SYM_INLINE sym_error dw_spend(int64_t *left, uint64_t amount)
{
    return __atomic_sub_fetch(left, (int64_t)amount, __ATOMIC_RELAXED) < 0 ? SYM_TOO_LARGE : SYM_OK;
}

SYM_INLINE sym_cursor dw_cursor(const dw_file *file, sym_section section, uint64_t offset)
{
    sym_cursor c = sym_cursor_over(section.data, section.size, file->sections.big_endian);
    sym_seek(&c, offset);
    return c;
}

/* A cursor at an offset in `.debug_info` that cannot leave the unit. */
SYM_INLINE sym_cursor dw_within(const dw_unit *unit, uint64_t offset)
{
    return dw_cursor(unit->file, (sym_section){unit->file->sections.info.data, unit->end}, offset);
}

/* Reads the length that starts a unit or table, and learns its offset size. */
SYM_INLINE uint64_t dw_length(sym_cursor *c, uint8_t *offset_size)
{
    uint64_t length = sym_u32(c);
    *offset_size = length == UINT32_MAX ? 8 : 4;
    return length == UINT32_MAX ? sym_u64(c) : length;
}

SYM_INLINE bool dw_is_code(const sym_dwarf *dwarf, uint64_t address)
{
    return dwarf->code->values[sym_tree_segment(dwarf->code, address)];
}

/* core/dwarf/entries.c */
sym_error dw_load_table(dw_unit *unit, uint64_t offset);
const dw_abbreviation *dw_search_table(const dw_unit *unit, uint64_t code);
dw_value dw_read_value(sym_cursor *c, uint64_t form, dw_encoding encoding);
void dw_read_attributes(const dw_unit *unit, sym_cursor *c, const dw_abbreviation *abbreviation,
                        dw_entry *entry);
sym_error dw_read_entry(const dw_unit *unit, uint64_t offset, dw_entry *entry);
/* Empty if it is in a supplement that is missing. `source` is what the value was read from. */
sym_error dw_string(const dw_unit *unit, dw_value value, sym_section source, sym_section *string);

SYM_INLINE const dw_abbreviation *dw_abbreviation_of(const dw_unit *unit, uint64_t code)
{
    const dw_abbreviation *all = unit->file->abbreviations.data;
    if (code - 1 < unit->table.count && all[unit->table.first + code - 1].code == code)
        return &all[unit->table.first + code - 1];
    return dw_search_table(unit, code);
}

/* core/dwarf/ranges.c */
sym_error dw_address(const dw_unit *unit, dw_value value, uint64_t *address);
/* Appends a span with this value for each live range of the entry. */
sym_error dw_ranges(const dw_unit *unit, const dw_entry *entry, uint64_t value, sym_vec *spans);

/* core/dwarf/lines.c */
typedef struct {
    const dw_unit *unit;
    dw_encoding encoding;
    sym_vec directories, files, rows, sequences, path;
    sym_vec spans; /* sym_span, one for each live sequence */
} dw_lines;

/* Runs a unit's line program. `lines` starts zeroed, and may be used for one unit after another. */
sym_error dw_read_lines(dw_lines *lines, const dw_unit *unit);
/* The path of a file number, as one of the code's strings, or SYM_NONE. */
sym_error dw_file_path(dw_lines *lines, uint64_t file, sym_decoded *code, uint32_t *string);
sym_error dw_line_steps(dw_lines *lines, sym_decoded *code);
void dw_lines_free(dw_lines *lines);

/* core/dwarf/scopes.c */
sym_error dw_read_scopes(dw_unit *unit, dw_lines *lines, sym_decoded *code);
sym_error dw_outline(dw_unit *unit, const sym_vec **outline);

/* core/dwarf/names.c */
/* Appends the linkage name of the function at `offset`, or else its qualified name, to `text`. */
sym_error dw_function_name(dw_unit *unit, uint64_t offset, sym_vec *text);
/* The unit that holds the target of a reference, or NULL if that is in no file at hand. */
dw_unit *dw_follow(dw_unit *unit, dw_value reference, uint64_t *offset);

#endif
