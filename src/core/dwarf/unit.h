/* What the parts of the DWARF decoder share: files, units and their entries. */
#ifndef SYM_UNIT_H
#define SYM_UNIT_H

#include "core/base/cursor.h"
#include "core/dwarf/constants.h"
#include "core/dwarf/dwarf.h"

/* Where an entry keeps the value of each attribute that matters here. */
typedef enum {
    SLOT_IGNORED, SLOT_NAME, SLOT_LINKAGE_NAME, SLOT_ORIGIN, SLOT_LOW_PC, SLOT_HIGH_PC, SLOT_RANGES,
    SLOT_CALL_FILE, SLOT_CALL_LINE, SLOT_CALL_COLUMN, SLOT_DECL_LINE, SLOT_STMT_LIST, SLOT_COMP_DIR,
    SLOT_LANGUAGE, SLOT_STR_OFFSETS_BASE, SLOT_ADDR_BASE, SLOT_RNGLISTS_BASE, SLOT_GNU_RANGES_BASE,
    SLOT_DWO_NAME, SLOT_DWO_ID, SLOT_COUNT
} dw_slot;

#define HAS_SLOT(holder, slot) ((holder)->slots >> (slot) & 1)
#define VARIABLE_SIZE 0xff

typedef struct {
    uint16_t form;
    uint8_t slot, size; /* the size is VARIABLE_SIZE where it depends on the value */
    uint32_t constant;
} dw_attribute;

typedef struct {
    uint64_t code;
    uint32_t first_attribute, slots;
    uint16_t tag, attribute_count, fixed_size;
    bool has_children, is_fixed;
} dw_abbreviation;

typedef struct {
    sym_vec abbreviations; /* dw_abbreviation, ascending */
    sym_vec attributes;    /* dw_attribute */
} dw_table;

/* A table of abbreviations in `.debug_abbrev`, which several units may share. */
typedef struct {
    uint64_t offset;
    bool is_shared;
    dw_table *parsed; /* set by whichever thread needs it first */
} dw_listed_table;

/* For DW_FORM_string, the number is where the string lies in the cursor that it was read from. */
typedef struct {
    uint64_t number;
    uint16_t form;
    uint32_t addend; /* for DW_FORM_LLVM_addrx_offset, how far past the indexed address it lies */
} dw_value;

typedef struct {
    uint32_t slots;
    uint16_t tag;
    dw_value values[SLOT_COUNT];
} dw_entry;

typedef struct {
    uint8_t version, address_size, offset_size;
} dw_encoding;

typedef struct dw_file {
    sym_dwarf *dwarf;
    sym_dwarf_sections sections;
    struct dw_file *supplement;
    sym_vec units;  /* dw_unit */
    sym_vec tables; /* dw_listed_table */
    sym_interner table_keys;
} dw_file;

/* An entry that encloses functions, such as a namespace. Offsets are in `.debug_info`. */
typedef struct {
    uint64_t offset, end;
    uint32_t parent;
} dw_container;

typedef struct dw_unit {
    uint64_t offset, root, end;
    dw_file *file;
    dw_encoding encoding;
    uint32_t table; /* among the file's */
    bool has_lines, is_c, is_go;
    uint64_t low_pc, line_offset, str_offsets_base, addr_base, rnglists_base, ranges_base;
    uint64_t gnu_ranges_base, dwo_id;
    dw_value comp_dir, dwo_name; /* with the form 0 if there is none */
    struct dw_unit *split;
    sym_vec *containers; /* dw_container, ascending; set by whichever thread needs it first */
} dw_unit;

struct sym_dwarf {
    dw_file main, supplement;
    const sym_tree *code;
    uint64_t text_start, text_size; /* the longest stretch of it, which spares most searches */
    uint64_t shift;
    /* Units may share tables, lists and strings, so a small file could ask for endless work. */
    int64_t bytes_left;
    int64_t steps_left, text_left; /* for the units that are being decoded together */
};

/* A read up to this long costs no more than its caller's own work, and is not counted. */
#define FREE_READ_SIZE 256

/* The most that is read at once, as a unit or a line program is. */
#define LONGEST_READ ((uint64_t)2 << 30)

/* A cursor at `offset` that ends `size` bytes on, or with the section. */
SYM_INLINE sym_cursor dw_cursor(const dw_file *file, sym_debug_section section, uint64_t offset,
                                uint64_t size)
{
    sym_cursor c = sym_cursor_over(section.data, section.size, file->sections.big_endian);
    sym_seek(&c, offset);
    sym_narrow(&c, size = SYM_MIN(size, sym_left(&c)));
    if (size > LONGEST_READ ||
        (section.paged && size && !sym_paged_load(section.paged, c.data + offset, size)))
        sym_fail(&c);
    return c;
}

/* Entries, lists and tables do not state their sizes, so each is first read with a short cursor.
 * If that failed and there is more, this sets `c` back to `offset` with a further end. */
SYM_INLINE bool dw_retry(const dw_file *file, sym_debug_section section, uint64_t offset,
                         sym_cursor *c)
{
    if (!c->failed || c->size >= section.size)
        return false;
    *c = dw_cursor(file, section, offset, 4 * (c->size - offset));
    return !c->failed;
}

/* `.debug_info` up to the unit's end. */
SYM_INLINE sym_debug_section dw_unit_section(const dw_unit *unit)
{
    sym_debug_section info = unit->file->sections.info;
    info.size = unit->end;
    return info;
}

/* Reads element `index` of an array of numbers of this width, which starts at `base`. */
SYM_INLINE sym_error dw_element(const dw_file *file, sym_debug_section section, uint64_t base,
                                uint64_t index, unsigned width, uint64_t *element)
{
    if (base > section.size || index > section.size)
        return SYM_MALFORMED;
    sym_cursor c = dw_cursor(file, section, base + index * width, width);
    *element = sym_uint(&c, width);
    return c.failed ? SYM_MALFORMED : SYM_OK;
}

#define LONGEST_INITIAL_LENGTH 12

/* Reads the length that starts a unit or table, and learns its offset size. */
SYM_INLINE uint64_t dw_initial_length(sym_cursor *c, uint8_t *offset_size)
{
    uint64_t length = sym_u32(c);
    *offset_size = length == DW_LENGTH_DWARF64 ? 8 : 4;
    return length == DW_LENGTH_DWARF64 ? sym_u64(c) : length;
}

SYM_INLINE bool dw_is_code(const sym_dwarf *dwarf, uint64_t address)
{
    return address - dwarf->text_start < dwarf->text_size ||
           dwarf->code->values[sym_tree_segment(dwarf->code, address)];
}

/* core/dwarf/abbreviations.c */
uint8_t dw_size_of(uint64_t form, dw_encoding encoding);
/* Notes that the unit's table is at `offset`, and reads none of it. */
sym_error dw_list_table(dw_unit *unit, uint64_t offset);
/* A table that is damaged is empty. */
sym_error dw_table_of(const dw_unit *unit, const dw_table **table);
/* Fills an empty table with the unit's abbreviation that has this code or, for 0, with all. */
sym_error dw_read_table(const dw_unit *unit, uint64_t code, dw_table *table);
const dw_abbreviation *dw_search_table(const dw_table *table, uint64_t code);
void dw_table_free(dw_table *table);
/* It will be parsed again if it is needed. No other thread may be reading. */
void dw_forget_table(dw_listed_table *listed);

SYM_INLINE dw_listed_table *dw_listed_table_of(const dw_unit *unit)
{
    return &SYM_ITEMS(unit->file->tables, dw_listed_table)[unit->table];
}

SYM_INLINE const dw_abbreviation *dw_abbreviation_of(const dw_table *table, uint64_t code)
{
    const dw_abbreviation *all = table->abbreviations.data;
    if (code - 1 < table->abbreviations.length && all[code - 1].code == code)
        return &all[code - 1];
    return dw_search_table(table, code);
}

/* core/dwarf/entries.c */
dw_value dw_read_value(sym_cursor *c, uint64_t form, dw_encoding encoding);
void dw_read_attributes(const dw_unit *unit, const dw_table *table,
                        const dw_abbreviation *abbreviation, sym_cursor *c, dw_entry *entry);
sym_error dw_read_entry(const dw_unit *unit, uint64_t offset, dw_entry *entry);
/* Reads the unit's first entry, without parsing a table for its sake alone. */
sym_error dw_read_root(const dw_unit *unit, dw_entry *root);
/* Empty for the form 0, or if it is in a supplement that is missing. `source` is what the value was
 * read from. */
sym_error dw_string(const dw_unit *unit, dw_value value, const sym_debug_section *source,
                    sym_section *string);

/* core/dwarf/ranges.c */
sym_error dw_address(const dw_unit *unit, dw_value value, uint64_t *address);
/* Appends a span with this value for each live range of the entry. */
sym_error dw_ranges(const dw_unit *unit, const dw_entry *entry, uint64_t value, sym_vec *spans);

/* core/dwarf/lines.c */
typedef struct {
    const dw_unit *unit;
    dw_encoding encoding;
    sym_section comp_dir;
    sym_vec directories, files, rows, sequences, path;
    sym_vec spans; /* sym_span, one for each live sequence */
} dw_lines;

/* Runs a unit's line program. `lines` starts zeroed, and may be used for one unit after another. */
sym_error dw_read_lines(dw_lines *lines, const dw_unit *unit);
/* The path of a file number, as one of the code's strings, or SYM_NONE. */
sym_error dw_file_path(dw_lines *lines, uint64_t file, sym_decoded *code, uint32_t *string);
sym_error dw_paths_with_checksums(dw_lines *lines, sym_decoded *code);
sym_error dw_line_steps(dw_lines *lines, sym_decoded *code);
void dw_lines_free(dw_lines *lines);

/* core/dwarf/scopes.c */
sym_error dw_read_scopes(dw_unit *unit, dw_lines *lines, sym_decoded *code);
sym_error dw_containers(dw_unit *unit, const sym_vec **containers);

/* core/dwarf/names.c */
/* Appends the linkage name of the function at `offset`, or else its qualified name, to `text`.
 * Sets the line on which its definition starts, or 0. */
sym_error dw_function_name(dw_unit *unit, uint64_t offset, sym_vec *text, uint32_t *start_line);
/* The unit that holds the target of a reference, or NULL if that is in no file at hand. */
dw_unit *dw_follow_reference(dw_unit *unit, dw_value reference, uint64_t *offset);

#endif
