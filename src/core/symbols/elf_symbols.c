#include "core/symbols/elf_symbols.h"

#include "core/base/words.h"

enum { STT_NOTYPE = 0, STT_FUNC = 2, STT_GNU_IFUNC = 10 };
enum { SHN_UNDEF = 0, SHN_LORESERVE = 0xff00, SHN_XINDEX = 0xffff };
enum { VERSYM_HIDDEN = 0x8000 };

static sym_elf_section section_of(const sym_elf_symbols *table, uint32_t number)
{
    return number < table->section_count ? table->sections[number] : (sym_elf_section){0};
}

/* Reads the next row, unless there is none. */
SYM_INLINE bool read_symbol(const sym_elf_symbols *table, sym_cursor *rows, sym_cursor *extended,
                            sym_elf_symbol *out)
{
    sym_elf_symbol s = {.name = sym_u32(rows)};
    if (!table->is_64_bit) {
        s.value = sym_u32(rows);
        s.size = sym_u32(rows);
    }
    uint8_t info = sym_u8(rows);
    s.type = info & 15;
    s.binding = info >> 4;
    sym_skip(rows, 1); /* st_other */
    s.section = sym_u16(rows);
    if (table->is_64_bit) {
        s.value = sym_u64(rows);
        s.size = sym_u64(rows);
    }
    uint32_t long_section = sym_u32(extended);
    if (s.section >= SHN_LORESERVE)
        s.section = s.section == SHN_XINDEX ? long_section : SHN_UNDEF;
    if (table->is_unlinked)
        s.value += section_of(table, s.section).address;
    if (!rows->failed)
        *out = s;
    return !rows->failed;
}

sym_error sym_elf_rows(const sym_elf_symbols *table, sym_elf_symbol *out)
{
    sym_cursor rows = sym_section_at(table->rows, 0, table->big_endian);
    sym_cursor extended = sym_section_at(table->extended, 0, table->big_endian);
    while (read_symbol(table, &rows, &extended, out))
        out++;
    return SYM_OK;
}

static sym_error read_name(const sym_elf_symbols *table, uint32_t offset, uint64_t *bytes_left,
                           sym_cursor *name, bool *is_old_version)
{
    sym_cursor strings = sym_section_at(table->strings, offset, false);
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
    sym_cursor rows = sym_section_at(table->rows, 0, table->big_endian);
    sym_cursor extended = sym_section_at(table->extended, 0, table->big_endian);
    sym_cursor versions = sym_section_at(table->versions, 0, table->big_endian);
    uint64_t name_bytes_left = table->most_name_bytes;
    out->count = 0;
    for (sym_elf_symbol s; read_symbol(table, &rows, &extended, &s);) {
        bool is_old_version = sym_u16(&versions) & VERSYM_HIDDEN;
        sym_elf_section home = section_of(table, s.section);
        bool is_function = s.type == STT_FUNC || s.type == STT_GNU_IFUNC;
        uint64_t start = s.value;
        if (is_function && table->has_mode_bit)
            start &= ~(uint64_t)1;
        /* Linkers give markers such as `etext` a section that does not hold them. */
        bool is_inside = start - home.address < home.size;
        bool is_label = s.type == STT_NOTYPE && home.is_code && is_inside;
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
        out->binding[at] = is_old_version ? SYM_OLD_VERSION : s.binding;
        out->name_start[at] = name.size ? s.name : 0;
        out->name_size[at] = (uint32_t)name.size;
    }
    return SYM_OK;
}
