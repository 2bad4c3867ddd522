/* DWARF 2 to 5: which unit holds an address, and each unit's lines and inlined calls. */
#ifndef SYM_DWARF_H
#define SYM_DWARF_H

#include "core/dwarf/decoded.h"
#include "core/dwarf/paged.h"
#include "_lookup.h"

/* cffi: begin */
/* Uncompressed. If `paged` is not NULL, the bytes lie in it and are loaded as they are needed. */
typedef struct {
    const uint8_t *data;
    size_t size;
    sym_paged *paged;
} sym_debug_section;

/* One file's `.debug_*` sections. They must outlive whatever is given them. */
typedef struct {
    sym_debug_section info, abbrev, str, line_str, str_offsets, addr, line, ranges, rnglists;
    sym_debug_section aranges;
    bool big_endian;
} sym_dwarf_sections;

typedef struct sym_dwarf sym_dwarf;

/* What leads to a unit's split half. The texts hold until the next call. */
typedef struct {
    uint64_t dwo_id;
    sym_section dwo_name, comp_dir;
} sym_skeleton;

typedef struct {
    uint64_t size;
    uint8_t is_skeleton;
} sym_unit_facts;

/* What a first pass finds, which reads only the header and the first entry of each unit. */
typedef struct {
    sym_vec units;  /* sym_unit_facts */
    sym_vec claims; /* sym_span: addresses, and the number of the unit that describes them */
    size_t damaged;
} sym_dwarf_survey;

/* `supplement`, which may be NULL, is the file that dwz shares between binaries. A range that
 * starts where `code` has the value 0 was discarded by the linker. `shift` is added to the others.
 * Whatever the result, the caller closes `*dwarf` and frees the survey's arrays. */
sym_error sym_dwarf_open(const sym_dwarf_sections *sections, const sym_dwarf_sections *supplement,
                         const sym_tree *code, uint64_t shift, sym_dwarf **dwarf,
                         sym_dwarf_survey *survey);

void sym_dwarf_close(sym_dwarf *dwarf);

sym_skeleton sym_dwarf_skeleton(const sym_dwarf *dwarf, size_t unit);

/* Gives a skeleton unit its split half. SYM_MALFORMED if these sections hold no unit of its id. */
sym_error sym_dwarf_attach(sym_dwarf *dwarf, size_t unit, const sym_dwarf_sections *split);

/* Decodes each listed unit u into codes[u], and lets go of its bytes and its split half. A bad
 * unit is left empty, and errors[i] says why. Only lack of memory fails the call. */
sym_error sym_dwarf_decode(sym_dwarf *dwarf, const uint32_t *units, size_t count, unsigned threads,
                           sym_decoded *codes, uint8_t *errors);

/* Adds to the `strings` of `code` each source file whose MD5 a sound line table records. */
sym_error sym_dwarf_paths_with_checksums(sym_dwarf *dwarf, sym_decoded *code);
/* cffi: end */

#endif
