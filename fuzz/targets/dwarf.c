/* DWARF, from its sections to the text of answers. The input is a flag for the byte order, the
 * 16-bit sizes of the sections of a file, its supplement and a split file, and those sections.
 * With the flag's second bit, the sections are paged from a file. */
#define _GNU_SOURCE
#include <sys/mman.h>
#include <unistd.h>

#include "core/output/addr2line.h"
#include "core/base/cursor.h"
#include "core/dwarf/dwarf.h"

enum { SECTIONS = 10, FILES = 3, PIECES = 64, PIECE_SIZE = 0x100 };

static const uint64_t STARTS[] = {0, 0x1000, 0x1180, 0x1200, 1 << 30, [5 ... 12] = UINT64_MAX};
static const uint32_t BUCKETS[] = {0, 4};
static const sym_tree CODE = {STARTS, (const uint32_t[]){0, 1, 1, 1, 0}, BUCKETS, 0, 5, 1, 63};
static const sym_tree SYMBOLS = {STARTS, (const uint32_t[]){0, 1, 0, 1, 0}, BUCKETS, 0, 5, 1, 63};

static void answer(const sym_inlines *chains)
{
    sym_strings texts = {(const uint8_t *)"name", 4, (uint64_t[]){0, 0}, (uint32_t[]){0, 4}, 2};
    sym_answer_style style = {chains->frames.data, chains->frames.length, texts, texts,
                              .inlines = true};
    const sym_segments *rows = &chains->rows;
    sym_answers answers = {0};
    if (sym_format_answers(&style, rows->starts.data, rows->values.data, NULL, rows->values.length,
                           1 << 16, &answers) == SYM_MALFORMED)
        abort();
    sym_vec_free(&answers.text);
}

static void join(sym_decoded *codes, size_t count)
{
    uint64_t starts[PIECES + 1] = {[PIECES] = UINT64_MAX};
    uint32_t owners[PIECES] = {0}, backwards[PIECES];
    for (size_t i = 1; i < PIECES; i++) {
        starts[i] = 0x1000 + (i - 1) * PIECE_SIZE;
        owners[i] = i % count;
        backwards[i - 1] = PIECES - i;
    }
    sym_strings names = {(const uint8_t *)"main", 4, (uint64_t[]){0}, (uint32_t[]){4}, 1};
    sym_symbols symbols = {&SYMBOLS, names};
    sym_inlines chains = {.keeps_details = count % 2};
    sym_pieces pieces = {starts, owners, PIECES};
    backwards[PIECES - 1] = 0;
    if (!sym_inlines_add(&chains, &symbols, codes, &pieces, backwards, PIECES) &&
        !sym_inlines_finish(&chains, &pieces))
        answer(&chains);
    sym_inlines_free(&chains);
}

static void decode(sym_dwarf *dwarf, size_t count, const sym_dwarf_sections *split)
{
    sym_decoded codes[PIECES] = {0};
    uint32_t units[PIECES];
    uint8_t errors[PIECES];
    for (size_t i = 0; i < count; i++) {
        units[i] = i;
        if (sym_dwarf_skeleton(dwarf, i).dwo_name.size)
            sym_dwarf_attach(dwarf, i, split);
    }
    sym_decoded checked = {0};
    sym_dwarf_paths_with_checksums(dwarf, &checked);
    sym_decoded_free(&checked);
    if (!sym_dwarf_decode(dwarf, units, count, 1, codes, errors))
        join(codes, count);
    for (size_t i = 0; i < count; i++)
        sym_decoded_free(&codes[i]);
}

/* A copy, so that an overrun is noticed. */
static sym_debug_section copied(sym_cursor part)
{
    uint8_t *copy = part.size ? malloc(part.size) : NULL;
    if (!copy)
        return (sym_debug_section){0};
    return (sym_debug_section){memcpy(copy, part.data, part.size), part.size, NULL};
}

static sym_debug_section paged(int descriptor, size_t offset, size_t size)
{
    sym_paged *pages = size ? sym_paged_open(descriptor, offset, size) : NULL;
    return pages ? (sym_debug_section){sym_paged_data(pages), size, pages} : (sym_debug_section){0};
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    sym_cursor c = sym_cursor_over(data, size, false);
    uint8_t flags = sym_u8(&c);
    int descriptor = flags & 2 ? memfd_create("input", 0) : -1;
    if (descriptor >= 0 && write(descriptor, data, size) < 0)
        abort();
    sym_cursor sizes = sym_slice(&c, 2 * SECTIONS * FILES);
    union {
        sym_dwarf_sections named;
        sym_debug_section listed[SECTIONS];
    } files[FILES];
    for (size_t i = 0; i < FILES * SECTIONS; i++) { /* a paged one may reach past the file's end */
        size_t wanted = sym_u16(&sizes), offset = c.position;
        sym_cursor part = sym_slice(&c, SYM_MIN(wanted, sym_left(&c)));
        files[i / SECTIONS].listed[i % SECTIONS] =
            descriptor >= 0 ? paged(descriptor, offset, wanted) : copied(part);
        files[i / SECTIONS].named.big_endian = flags & 1;
    }
    sym_dwarf *dwarf = NULL;
    sym_dwarf_survey survey = {0};
    const sym_dwarf_sections *supplement = files[1].named.str.size ? &files[1].named : NULL;
    if (!sym_dwarf_open(&files[0].named, supplement, &CODE, size % 2 * 16, &dwarf, &survey) &&
        survey.units.length)
        decode(dwarf, SYM_MIN(survey.units.length, PIECES), &files[2].named);
    sym_vec_free(&survey.units);
    sym_vec_free(&survey.claims);
    sym_dwarf_close(dwarf);
    for (size_t i = 0; i < FILES * SECTIONS; i++) {
        sym_debug_section section = files[i / SECTIONS].listed[i % SECTIONS];
        if (section.paged)
            sym_paged_close(section.paged);
        else
            free((void *)section.data);
    }
    if (descriptor >= 0)
        close(descriptor);
    return 0;
}
