#include "core/symbols/jitted.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/base/words.h"
#include "core/symbols/elf_symbols.h"

enum { ET_DYN = 3, SHT_PROGBITS = 1, SHT_SYMTAB = 2, SHT_NOTE = 7, STT_FUNC = 2 };
enum { NT_GNU_BUILD_ID = 3 };
enum { TYPE_AT = 16, TABLE_AT = 40, ENTRY_SIZE_AT = 58, SECTION_SIZE = 64, SYMBOL_SIZE = 24 };
enum { LONGEST_PATH = 4096 };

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

static bool is_build_id(sym_cursor note, sym_cursor build_id)
{
    size_t size = sym_left(&build_id);
    if (sym_u32(&note) != sizeof "GNU" || sym_u32(&note) != size ||
        sym_u32(&note) != NT_GNU_BUILD_ID || !sym_take(&note, "GNU") || sym_u8(&note))
        return false;
    return sym_left(&note) == size &&
           !memcmp(sym_bytes(&note, size), sym_bytes(&build_id, size), size);
}

sym_cursor sym_jitted_function(sym_cursor file, sym_cursor build_id, sym_only_function *out)
{
    sym_cursor table = section_table(file), no_name = sym_cursor_over(NULL, 0, false);
    *out = (sym_only_function){0};
    section symbol_table = last_of_type(table, SHT_SYMTAB);
    if (symbol_table.size != 2 * SYMBOL_SIZE ||
        !is_build_id(content_of(file, last_of_type(table, SHT_NOTE)), build_id))
        return no_name;

    sym_cursor rows = content_of(file, symbol_table);
    sym_elf_symbol symbols[2] = {0}; /* the null symbol, and the function */
    sym_elf_rows(&(sym_elf_symbols){.rows = {rows.data, rows.size}, .is_64_bit = true}, symbols);
    sym_elf_symbol function = symbols[1];
    section home = section_at(table, function.section);
    sym_cursor strings = content_of(file, section_at(table, symbol_table.link));
    sym_seek(&strings, function.name);
    sym_cursor name = sym_until(&strings, 0);
    name = sym_first_bytes(name, sym_find(name, "@"));
    bool fills_home = function.value == home.address && function.size == home.size;
    if (function.type != STT_FUNC || home.type != SHT_PROGBITS || !fills_home ||
        !sym_left(&name) || !function.size || function.size > UINT64_MAX - function.value)
        return no_name;
    *out = (sym_only_function){.address = function.value, .size = function.size,
                               .offset = home.offset, .may_have_lines = has_unloaded_data(table)};
    return name;
}

/* Empty unless it is a small regular file. Opening a device or a pipe could block, or act. */
static sym_cursor read_small_file(sym_cursor path, uint8_t buffer[SYM_INJECTED_SIZE_LIMIT])
{
    sym_cursor nothing = sym_cursor_over(NULL, 0, false);
    size_t path_size = sym_left(&path);
    char name[LONGEST_PATH];
    if (path_size >= sizeof name)
        return nothing;
    memcpy(name, sym_bytes(&path, path_size), path_size);
    name[path_size] = 0;
    struct stat status;
    if (strlen(name) != path_size || stat(name, &status) || !S_ISREG(status.st_mode) ||
        status.st_size >= SYM_INJECTED_SIZE_LIMIT)
        return nothing;
    int descriptor = open(name, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0)
        return nothing;
    ssize_t size = read(descriptor, buffer, (size_t)status.st_size);
    close(descriptor);
    return size < 0 ? nothing : sym_cursor_over(buffer, (size_t)size, false);
}

sym_error sym_jitted_files(const sym_strings *paths, const sym_strings *build_ids,
                           sym_only_function *functions, sym_vec *names)
{
    uint8_t *buffer = malloc(SYM_INJECTED_SIZE_LIMIT);
    sym_error error = buffer ? SYM_OK : SYM_NO_MEMORY;
    for (size_t i = 0; i < paths->count && !error; i++) {
        sym_cursor file = read_small_file(sym_string_at(paths, i), buffer);
        sym_cursor name = sym_jitted_function(file, sym_string_at(build_ids, i), &functions[i]);
        error = sym_append_terminated(names, name);
    }
    free(buffer);
    return error;
}
