/* An ELF symbol table, of either width and byte order. */
#ifndef SYM_ELF_SYMBOLS_H
#define SYM_ELF_SYMBOLS_H

#include "core/dwarf/decoded.h"
#include "core/symbols/aliases.h"

/* cffi: begin */
typedef struct {
    uint64_t address, size;
    bool is_code;
} sym_elf_section;

typedef struct {
    sym_section rows, strings;
    sym_section extended; /* SHT_SYMTAB_SHNDX, with a word for each row; or empty */
    sym_section versions; /* .gnu.version, with half a word for each row; or empty */
    const sym_elf_section *sections;
    size_t section_count;
    bool big_endian, is_64_bit;
    bool is_unlinked;  /* values count from the start of their section */
    bool lists_locals; /* so a symbol without a size may reach to the end of its section */
    bool has_mode_bit; /* bit 0 of a function's value marks Thumb or microMIPS code */
    uint32_t longest_name;
    uint64_t most_name_bytes;
} sym_elf_symbols;

typedef struct {
    uint64_t value, size;
    uint32_t name;    /* an offset in `strings` */
    uint32_t section; /* 0 if it is undefined, absolute or common */
    uint8_t type, binding;
} sym_elf_symbol;

/* Fills `out` with every row. */
sym_error sym_elf_rows(const sym_elf_symbols *table, sym_elf_symbol *out);

/* Fills `out`, which has room for every row, and sets its count. Names lie in `strings`, and lack
 * their `@VERSION`. One that does not end in time is empty. */
sym_error sym_elf_functions(const sym_elf_symbols *table, sym_functions *out);
/* cffi: end */

#endif
