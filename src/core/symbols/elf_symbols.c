#include "core/symbols/elf_symbols.h"

#include "core/base/words.h"

enum { STT_NOTYPE = 0, STT_FUNC = 2, STT_GNU_IFUNC = 10 };
enum { SHN_UNDEF = 0, SHN_LORESERVE = 0xff00, SHN_XINDEX = 0xffff };
enum { VERSYM_HIDDEN = 0x8000 };

typedef struct {
    uint64_t value, size;
    uint32_t name, section;
    uint8_t info;
} symbol;

/* Its section is SHN_UNDEF if it is undefined, absolute or common. */
static symbol read_symbol(sym_cursor *rows, sym_cursor *extended, bool is_64_bit)
{
    symbol s = {.name = sym_u32(rows)};
    if (!is_64_bit) {
        s.value = sym_u32(rows);
        s.size = sym_u32(rows);
    }
    s.info = sym_u8(rows);
    sym_skip(rows, 1); /* st_other */
    s.section = sym_u16(rows);
    if (is_64_bit) {
        s.value = sym_u64(rows);
        s.size = sym_u64(rows);
    }
    uint32_t long_section = sym_u32(extended);
    if (s.section >= SHN_LORESERVE)
        s.section = s.section == SHN_XINDEX ? long_section : SHN_UNDEF;
    return s;
}

static sym_error read_name(const sym_elf_symbols *table, uint32_t offset, uint64_t *bytes_left,
                           sym_cursor *name, bool *is_old_version)
{
    sym_cursor strings = sym_cursor_over(table->strings.data, table->strings.size, false);
    sym_seek(&strings, offset);
    uint64_t most = SYM_MIN(sym_left(&strings), (uint64_t)table->longest_name + 1);
    sym_cursor room = sym_slice(&strings, most);
    *name = sym_until(&room, 0);
    if (room.position > *bytes_left)
        return SYM_TOO_LARGE;
    *bytes_left -= room.position;
    sym_cursor versioned = *name;
    sym_cursor plain = sym_until(&versioned, '@');
    if (!plain.failed) {
        *name = plain;
        *is_old_version = !sym_starts_with(versioned, "@");
    }
    return SYM_OK;
}

/* Mapping symbols (`$a $t $d $x` on ARM and RISC-V) and local labels (`.L1`). */
static bool is_assembler_mark(sym_cursor name)
{
    return sym_starts_with(name, "$") || sym_starts_with(name, ".L");
}

sym_error sym_elf_functions(const sym_elf_symbols *table, sym_functions *out)
{
    sym_cursor rows = sym_cursor_over(table->rows.data, table->rows.size, table->big_endian);
    sym_cursor extended =
        sym_cursor_over(table->extended.data, table->extended.size, table->big_endian);
    sym_cursor versions =
        sym_cursor_over(table->versions.data, table->versions.size, table->big_endian);
    uint64_t name_bytes_left = table->most_name_bytes;
    for (out->count = 0;;) {
        symbol s = read_symbol(&rows, &extended, table->is_64_bit);
        if (rows.failed)
            return SYM_OK;
        bool is_old_version = sym_u16(&versions) & VERSYM_HIDDEN;
        sym_elf_section home = {0};
        if (s.section < table->section_count)
            home = table->sections[s.section];
        unsigned type = s.info & 15;
        bool is_function = type == STT_FUNC || type == STT_GNU_IFUNC;
        uint64_t start = table->is_unlinked ? s.value + home.address : s.value;
        if (is_function && table->has_mode_bit)
            start &= ~(uint64_t)1;
        /* Linkers give markers such as `etext` a section that does not hold them. */
        bool is_inside = start - home.address < home.size;
        bool is_label = type == STT_NOTYPE && home.is_code && is_inside;
        if (s.section == SHN_UNDEF || !(is_function || is_label))
            continue;
        sym_cursor name;
        SYM_TRY(read_name(table, s.name, &name_bytes_left, &name, &is_old_version));
        if (is_label && is_assembler_mark(name))
            continue;
        size_t at = out->count++;
        out->start[at] = start;
        out->size[at] = s.size;
        out->reach[at] = table->lists_locals && is_inside ? home.address + home.size - 1 : start;
        out->binding[at] = is_old_version ? SYM_OLD_VERSION : s.info >> 4;
        out->name_start[at] = name.size ? s.name : 0;
        out->name_size[at] = (uint32_t)name.size;
    }
}
