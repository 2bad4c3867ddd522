#include "core/symbols/jitted.h"

#include "core/base/words.h"
#include "core/symbols/elf_symbols.h"

enum { ET_DYN = 3, SHT_PROGBITS = 1, SHT_SYMTAB = 2, SHT_NOTE = 7, STT_FUNC = 2 };
enum { NT_GNU_BUILD_ID = 3 };
enum { TYPE_AT = 16, TABLE_AT = 40, ENTRY_SIZE_AT = 58, SECTION_SIZE = 64, SYMBOL_SIZE = 24 };

typedef struct {
    uint32_t type, link;
    uint64_t address, offset, size;
} section;

/* All zeros if there is no such section. */
static section section_at(sym_cursor table, size_t number)
{
    section found;
    sym_skip_array(&table, number, SECTION_SIZE);
    sym_skip(&table, 4); /* sh_name */
    found.type = sym_u32(&table);
    sym_skip(&table, 8); /* sh_flags */
    found.address = sym_u64(&table);
    found.offset = sym_u64(&table);
    found.size = sym_u64(&table);
    found.link = sym_u32(&table);
    return found;
}

static section last_of_type(sym_cursor table, uint32_t type)
{
    for (size_t number = sym_left(&table) / SECTION_SIZE; number--;)
        if (section_at(table, number).type == type)
            return section_at(table, number);
    return (section){0};
}

/* As DWARF is. Its sections' names tell nothing, since perf puts those into every file. */
static bool has_unloaded_data(sym_cursor table)
{
    for (size_t number = sym_left(&table) / SECTION_SIZE; number--;)
        if (section_at(table, number).type == SHT_PROGBITS && !section_at(table, number).address)
            return true;
    return false;
}

static sym_cursor content_of(sym_cursor file, section part)
{
    sym_seek(&file, part.offset);
    return sym_slice(&file, part.size);
}

/* Empty unless it is a shared object of this kind. */
static sym_cursor section_table(sym_cursor file)
{
    bool is_known = sym_take(&file, "\177ELF\2\1");
    sym_seek(&file, TYPE_AT);
    is_known &= sym_u16(&file) == ET_DYN;
    sym_seek(&file, TABLE_AT);
    uint64_t offset = sym_u64(&file);
    sym_seek(&file, ENTRY_SIZE_AT);
    is_known &= sym_u16(&file) == SECTION_SIZE;
    uint64_t count = sym_u16(&file);
    return content_of(file, (section){.offset = offset, .size = is_known ? count * SECTION_SIZE : 0});
}

static bool is_build_id(sym_cursor note, const char *build_id, size_t id_size)
{
    if (sym_u32(&note) != sizeof "GNU" || sym_u32(&note) != id_size ||
        sym_u32(&note) != NT_GNU_BUILD_ID || !sym_take(&note, "GNU") || sym_u8(&note))
        return false;
    return sym_left(&note) == id_size && !memcmp(sym_bytes(&note, id_size), build_id, id_size);
}

bool sym_jitted_function(const char *data, size_t size, const char *build_id, size_t id_size,
                         sym_only_function *out)
{
    sym_cursor file = sym_cursor_over(data, size, false), table = section_table(file);
    section symbol_table = last_of_type(table, SHT_SYMTAB);
    if (symbol_table.size != 2 * SYMBOL_SIZE ||
        !is_build_id(content_of(file, last_of_type(table, SHT_NOTE)), build_id, id_size))
        return false;

    sym_cursor rows = content_of(file, symbol_table);
    sym_elf_symbol symbols[2] = {0}; /* the null symbol, and the function */
    sym_elf_rows(&(sym_elf_symbols){.rows = {rows.data, rows.size}, .is_64_bit = true}, symbols);
    sym_elf_symbol function = symbols[1];
    section home = section_at(table, function.section);
    out->address = function.value;
    out->size = function.size;
    out->offset = home.offset;
    out->may_have_lines = has_unloaded_data(table);

    sym_cursor strings = content_of(file, section_at(table, symbol_table.link));
    sym_seek(&strings, function.name);
    sym_cursor name = sym_until(&strings, 0);
    out->name_size = sym_find(name, "@");
    out->name = (const char *)sym_bytes(&name, out->name_size);
    bool fills_home = out->address == home.address && out->size == home.size;
    return function.type == STT_FUNC && home.type == SHT_PROGBITS && fills_home &&
           out->name_size && out->size && out->size <= UINT64_MAX - out->address;
}
