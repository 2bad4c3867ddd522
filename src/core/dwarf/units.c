/* Finds the units of a file and the addresses that each describes, and decodes them on threads. */
#include "core/dwarf/unit.h"

enum {
    MOST_UNITS = 1 << 22,
    /* How many bytes may be read, in all, for each byte of the sections. */
    BYTES_PER_BYTE = 32, SPARE_BYTES = 1 << 24,
    /* How much of a paged section may stay loaded between units. Strings are used again. */
    KEPT_BYTES = 1 << 20, KEPT_STRING_BYTES = 1 << 27,
};

static bool is_c(uint64_t language)
{
    return language == DW_LANG_C89 || language == DW_LANG_C || language == DW_LANG_C99 ||
           language == DW_LANG_C11 || language == DW_LANG_C17;
}

static sym_error read_header(dw_unit *unit, uint64_t start)
{
    sym_cursor c = dw_cursor(unit->file, dw_unit_section(unit), start, FREE_READ_SIZE);
    dw_encoding *encoding = &unit->encoding;
    uint16_t version = sym_u16(&c);
    uint64_t table;
    if (version >= 5) {
        uint8_t type = sym_u8(&c);
        encoding->address_size = sym_u8(&c);
        table = sym_uint(&c, encoding->offset_size);
        if (type == DW_UT_skeleton || type == DW_UT_split_compile)
            unit->dwo_id = sym_u64(&c);
        else if (type == DW_UT_type || type == DW_UT_split_type)
            sym_skip(&c, 8 + encoding->offset_size); /* the type's signature and offset */
    } else {
        table = sym_uint(&c, encoding->offset_size);
        encoding->address_size = sym_u8(&c);
    }
    if (c.failed || version < 2 || version > 5 || encoding->address_size - 1u >= 8)
        return SYM_MALFORMED;
    encoding->version = (uint8_t)version;
    unit->root = c.position;
    return dw_list_table(unit, table);
}

/* A split unit takes its addresses from its skeleton, and has one table in each other section. */
static void inherit_from_skeleton(dw_unit *unit, const dw_unit *skeleton)
{
    enum { STR_OFFSETS_HEADER = 4, RNGLISTS_HEADER = 8 }; /* their sizes, after the length */
    unsigned length_size = unit->encoding.offset_size == 8 ? 12 : 4;
    unit->low_pc = skeleton->low_pc;
    unit->addr_base = skeleton->addr_base;
    unit->ranges_base = skeleton->gnu_ranges_base;
    unit->str_offsets_base = unit->encoding.version >= 5 ? length_size + STR_OFFSETS_HEADER : 0;
    unit->rnglists_base = length_size + RNGLISTS_HEADER;
}

static void take_number(const dw_entry *root, dw_slot slot, uint64_t *number)
{
    if (HAS_SLOT(root, slot))
        *number = root->values[slot].number;
}

static sym_error read_root(dw_unit *unit, const dw_unit *skeleton, dw_entry *root)
{
    SYM_TRY(dw_read_root(unit, root));
    take_number(root, SLOT_DWO_ID, &unit->dwo_id);
    unit->is_c = HAS_SLOT(root, SLOT_LANGUAGE) && is_c(root->values[SLOT_LANGUAGE].number);
    unit->is_go = HAS_SLOT(root, SLOT_LANGUAGE) && root->values[SLOT_LANGUAGE].number == DW_LANG_Go;
    if (skeleton) {
        inherit_from_skeleton(unit, skeleton);
        return SYM_OK;
    }
    unit->has_lines = HAS_SLOT(root, SLOT_STMT_LIST);
    take_number(root, SLOT_STMT_LIST, &unit->line_offset);
    take_number(root, SLOT_STR_OFFSETS_BASE, &unit->str_offsets_base);
    take_number(root, SLOT_ADDR_BASE, &unit->addr_base);
    take_number(root, SLOT_RNGLISTS_BASE, &unit->rnglists_base);
    take_number(root, SLOT_GNU_RANGES_BASE, &unit->gnu_ranges_base);
    if (HAS_SLOT(root, SLOT_COMP_DIR))
        unit->comp_dir = root->values[SLOT_COMP_DIR];
    if (HAS_SLOT(root, SLOT_DWO_NAME))
        unit->dwo_name = root->values[SLOT_DWO_NAME];
    if (HAS_SLOT(root, SLOT_LOW_PC))
        SYM_TRY(dw_address(unit, root->values[SLOT_LOW_PC], &unit->low_pc));
    return SYM_OK;
}

/* `.debug_aranges` is often missing or partial, so a unit's own ranges are used, or failing those
 * the sequences of its line program. In strict DWARF 2, gcc's one range leaves out cold code. */
static sym_error add_unit_ranges(const dw_unit *unit, const dw_entry *root, size_t number,
                                 sym_vec *claims)
{
    if (root->tag != DW_TAG_compile_unit && root->tag != DW_TAG_skeleton_unit)
        return SYM_OK;
    if (claims->length > SYM_MOST_STEPS / 4)
        return SYM_TOO_LARGE;
    if (HAS_SLOT(root, SLOT_RANGES) || (HAS_SLOT(root, SLOT_HIGH_PC) && unit->encoding.version > 2))
        return dw_ranges(unit, root, number, claims);
    SYM_TRY(dw_ranges(unit, root, number, claims));
    dw_lines lines = {0};
    sym_error error = dw_read_lines(&lines, unit);
    for (size_t i = 0; !error && i < lines.spans.length; i++) {
        sym_span span = SYM_ITEMS(lines.spans, sym_span)[i];
        error = SYM_PUSH(claims, sym_span, span.first, span.end, number);
    }
    dw_lines_free(&lines);
    return error;
}

/* The first unit after `offset` that `.debug_aranges` knows of: a way past a damaged length. */
static uint64_t next_listed_unit(const dw_file *file, uint64_t offset)
{
    uint64_t next = file->sections.info.size;
    sym_cursor c = dw_cursor(file, file->sections.aranges, 0, UINT64_MAX);
    if (sym_spend(&file->dwarf->bytes_left, c.size))
        return next;
    while (sym_left(&c)) {
        uint8_t offset_size;
        sym_cursor set = sym_slice(&c, dw_initial_length(&c, &offset_size));
        sym_skip(&set, 2); /* the version */
        uint64_t listed = sym_uint(&set, offset_size);
        if (listed > offset)
            next = SYM_MIN(next, listed);
    }
    return next;
}

static sym_error survey_unit(const dw_unit *unit, const dw_entry *root, sym_dwarf_survey *survey)
{
    sym_section dwo_name;
    SYM_TRY(dw_string(unit, unit->dwo_name, &unit->file->sections.info, &dwo_name));
    size_t claim_count = survey->claims.length;
    sym_error error = add_unit_ranges(unit, root, survey->units.length, &survey->claims);
    if (error) {
        survey->claims.length = claim_count;
        return error;
    }
    return SYM_PUSH(&survey->units, sym_unit_facts, unit->end - unit->offset, dwo_name.size != 0);
}

static sym_error add_unit(dw_unit *unit, const dw_unit *skeleton, sym_dwarf_survey *survey)
{
    dw_entry root;
    SYM_TRY(read_root(unit, skeleton, &root));
    if (survey)
        SYM_TRY(survey_unit(unit, &root, survey));
    return sym_vec_append(&unit->file->units, unit, 1, sizeof *unit);
}

static void trim_sections(const dw_file *file)
{
    const sym_dwarf_sections *s = &file->sections;
    sym_paged *used_once[] = {s->info.paged, s->abbrev.paged, s->str_offsets.paged, s->addr.paged,
                              s->line.paged, s->ranges.paged, s->rnglists.paged};
    for (size_t i = 0; i < sizeof used_once / sizeof *used_once; i++)
        if (used_once[i])
            sym_paged_trim(used_once[i], KEPT_BYTES);
    if (s->str.paged)
        sym_paged_trim(s->str.paged, KEPT_STRING_BYTES);
}

static sym_error scan_units(dw_file *file, const dw_unit *skeleton, sym_dwarf_survey *survey,
                            size_t *damaged)
{
    const sym_dwarf_sections *s = &file->sections;
    size_t size = s->info.size + s->abbrev.size + s->line.size + s->rnglists.size;
    if (!skeleton)
        size += s->str.size + s->ranges.size;
    file->dwarf->bytes_left += BYTES_PER_BYTE * (int64_t)size;
    for (uint64_t offset = 0, count = 0; offset < s->info.size; count++) {
        if (count > MOST_UNITS)
            return SYM_TOO_LARGE;
        trim_sections(file);
        dw_unit unit = {.file = file, .offset = offset};
        sym_cursor c = dw_cursor(file, s->info, offset, LONGEST_INITIAL_LENGTH);
        if (c.failed) /* the file cannot be read, which the owner of its pages will tell */
            break;
        uint64_t length = dw_initial_length(&c, &unit.encoding.offset_size), start = c.position;
        bool fits = !c.failed && length <= s->info.size - start;
        offset = unit.end = fits ? start + length : s->info.size;
        if (!length) /* padding */
            continue;
        sym_error error = fits ? read_header(&unit, start) : SYM_MALFORMED;
        if (!unit.root && (!fits || s->aranges.size))
            offset = SYM_MIN(offset, next_listed_unit(file, unit.offset));
        if (!error)
            error = add_unit(&unit, skeleton, survey);
        if (error == SYM_NO_MEMORY)
            return error;
        *damaged += error != SYM_OK;
    }
    return SYM_OK;
}

static void close_file(dw_file *file);

static void detach_split(dw_unit *unit)
{
    if (unit->split) {
        dw_file *file = unit->split->file;
        close_file(file);
        free(file);
    }
    unit->split = NULL;
}

static void forget_containers(dw_unit *unit)
{
    if (unit->containers)
        sym_vec_free(unit->containers);
    free(unit->containers);
    unit->containers = NULL;
}

static void close_file(dw_file *file)
{
    for (size_t i = 0; i < file->units.length; i++) {
        forget_containers(&SYM_ITEMS(file->units, dw_unit)[i]);
        detach_split(&SYM_ITEMS(file->units, dw_unit)[i]);
    }
    for (size_t i = 0; i < file->tables.length; i++)
        dw_forget_table(&SYM_ITEMS(file->tables, dw_listed_table)[i]);
    sym_vec_free(&file->units);
    sym_vec_free(&file->tables);
    sym_interner_free(&file->table_keys);
}

static void find_longest_code(sym_dwarf *dwarf)
{
    const sym_tree *code = dwarf->code;
    for (size_t i = 0; i < code->count; i++) {
        uint64_t size = code->starts[i + 1] - code->starts[i];
        if (code->values[i] && size > dwarf->text_size) {
            dwarf->text_start = code->starts[i];
            dwarf->text_size = size;
        }
    }
}

sym_error sym_dwarf_open(const sym_dwarf_sections *sections, const sym_dwarf_sections *supplement,
                         const sym_tree *code, uint64_t shift, sym_dwarf **opened,
                         sym_dwarf_survey *survey)
{
    sym_dwarf *dwarf = *opened = malloc(sizeof *dwarf);
    if (!dwarf)
        return SYM_NO_MEMORY;
    *dwarf = (sym_dwarf){.main = {.dwarf = dwarf, .sections = *sections}, .code = code,
                         .shift = shift, .bytes_left = SPARE_BYTES};
    find_longest_code(dwarf);
    if (supplement) {
        dwarf->supplement = (dw_file){.dwarf = dwarf, .sections = *supplement};
        dwarf->main.supplement = &dwarf->supplement;
        SYM_TRY(scan_units(&dwarf->supplement, NULL, NULL, &survey->damaged));
    }
    return scan_units(&dwarf->main, NULL, survey, &survey->damaged);
}

void sym_dwarf_close(sym_dwarf *dwarf)
{
    if (!dwarf)
        return;
    close_file(&dwarf->main);
    close_file(&dwarf->supplement);
    free(dwarf);
}

sym_skeleton sym_dwarf_skeleton(const sym_dwarf *dwarf, size_t number)
{
    const dw_unit *unit = &SYM_ITEMS(dwarf->main.units, dw_unit)[number];
    sym_skeleton skeleton = {.dwo_id = unit->dwo_id};
    dw_string(unit, unit->dwo_name, &dwarf->main.sections.info, &skeleton.dwo_name);
    dw_string(unit, unit->comp_dir, &dwarf->main.sections.info, &skeleton.comp_dir);
    return skeleton;
}

sym_error sym_dwarf_attach(sym_dwarf *dwarf, size_t number, const sym_dwarf_sections *split)
{
    dw_unit *skeleton = &SYM_ITEMS(dwarf->main.units, dw_unit)[number];
    dw_file *file = malloc(sizeof *file);
    if (!file)
        return SYM_NO_MEMORY;
    *file = (dw_file){.dwarf = dwarf, .sections = *split};
    file->sections.addr = dwarf->main.sections.addr;
    file->sections.ranges = dwarf->main.sections.ranges;
    /* A package's units share one string section, so each is allowed only a part of its size. */
    dwarf->bytes_left += (int64_t)SYM_MIN(split->str.size, SPARE_BYTES);
    detach_split(skeleton);
    size_t damaged = 0;
    sym_error error = scan_units(file, skeleton, NULL, &damaged);
    for (size_t i = 0; !error && i < file->units.length; i++) {
        dw_unit *unit = &SYM_ITEMS(file->units, dw_unit)[i];
        if (unit->dwo_id == skeleton->dwo_id) {
            skeleton->split = unit;
            return SYM_OK;
        }
    }
    close_file(file);
    free(file);
    return error == SYM_NO_MEMORY ? error : SYM_MALFORMED;
}

static sym_error decode_unit(dw_unit *unit, dw_lines *lines, sym_decoded *code)
{
    sym_dwarf *dwarf = unit->file->dwarf;
    SYM_TRY(sym_spend(&dwarf->steps_left, 0));
    SYM_TRY(dw_read_lines(lines, unit));
    SYM_TRY(dw_line_steps(lines, code));
    SYM_TRY(dw_read_scopes(unit->split ? unit->split : unit, lines, code));
    if (unit->is_go)
        sym_start_lines_from_entries(code);
    size_t steps = SYM_MAX(code->line_steps.length, code->scope_steps.length);
    return sym_spend(&dwarf->steps_left, steps);
}

typedef struct {
    sym_dwarf *dwarf;
    const uint32_t *units;
    size_t count, taken;
    sym_decoded *codes;
    uint8_t *errors;
} batch;

static void decode_units(void *context, unsigned worker)
{
    (void)worker;
    batch *job = context;
    dw_lines lines = {0};
    for (size_t i; (i = __atomic_fetch_add(&job->taken, 1, __ATOMIC_RELAXED)) < job->count;) {
        dw_unit *unit = &SYM_ITEMS(job->dwarf->main.units, dw_unit)[job->units[i]];
        sym_decoded code = {0}; /* not in place, where neighbours would share a cache line */
        if ((job->errors[i] = (uint8_t)decode_unit(unit, &lines, &code)))
            sym_decoded_free(&code);
        job->codes[job->units[i]] = code;
        detach_split(unit);
    }
    dw_lines_free(&lines);
}

sym_error sym_dwarf_decode(sym_dwarf *dwarf, const uint32_t *units, size_t count, unsigned threads,
                           sym_decoded *codes, uint8_t *errors)
{
    batch job = {.dwarf = dwarf, .units = units, .count = count, .codes = codes, .errors = errors};
    dwarf->steps_left = SYM_MOST_STEPS;
    dwarf->text_left = INT32_MAX;
    sym_parallel(threads, decode_units, &job);
    for (size_t i = 0; i < count; i++) {
        dw_unit *unit = &SYM_ITEMS(dwarf->main.units, dw_unit)[units[i]];
        forget_containers(unit);
        if (!dw_listed_table_of(unit)->is_shared)
            dw_forget_table(dw_listed_table_of(unit));
    }
    trim_sections(&dwarf->main);
    trim_sections(&dwarf->supplement);
    return count && memchr(errors, SYM_NO_MEMORY, count) ? SYM_NO_MEMORY : SYM_OK;
}

sym_error sym_dwarf_paths_with_checksums(sym_dwarf *dwarf, sym_decoded *code)
{
    dw_lines lines = {0};
    sym_error error = SYM_OK;
    dwarf->text_left = INT32_MAX;
    for (size_t i = 0; error != SYM_NO_MEMORY && i < dwarf->main.units.length; i++) {
        if (!(error = dw_read_lines(&lines, &SYM_ITEMS(dwarf->main.units, dw_unit)[i])))
            error = dw_paths_with_checksums(&lines, code);
        trim_sections(&dwarf->main);
    }
    dw_lines_free(&lines);
    return error == SYM_NO_MEMORY ? error : SYM_OK;
}
