/* The names of functions, which may lie several references away, in other units and files. */
#include "core/dwarf/unit.h"

enum { MOST_REFERENCES = 16, MOST_QUALIFIERS = 64 };

/* What an entry and its origins say together. The place is that of the last: the declaration. */
typedef struct {
    sym_section name, linkage_name;
    uint32_t line;
    uint16_t tag;
    dw_unit *unit;
    uint64_t offset;
} declaration;

dw_unit *dw_follow_reference(dw_unit *unit, dw_value reference, uint64_t *offset)
{
    dw_file *file = unit->file;
    *offset = reference.number;
    switch (reference.form) {
    case DW_FORM_ref1: case DW_FORM_ref2: case DW_FORM_ref4: case DW_FORM_ref8:
    case DW_FORM_ref_udata:
        *offset += unit->offset;
        return unit;
    case DW_FORM_ref_sup4: case DW_FORM_ref_sup8: case DW_FORM_GNU_ref_alt:
        file = file->supplement;
        break;
    case DW_FORM_ref_addr:
        break;
    default:
        return NULL;
    }
    size_t count =
        file ? sym_count_up_to(file->units.data, file->units.length, sizeof *unit, *offset) : 0;
    dw_unit *holder = count ? &SYM_ITEMS(file->units, dw_unit)[count - 1] : NULL;
    return holder && *offset < holder->end ? holder : NULL;
}

static sym_error read_declaration(dw_unit *unit, uint64_t offset, bool wants_linkage_name,
                                  declaration *found)
{
    *found = (declaration){0};
    for (unsigned hops = 0; unit; hops++) {
        dw_entry entry;
        SYM_TRY(hops < MOST_REFERENCES ? dw_read_entry(unit, offset, &entry) : SYM_MALFORMED);
        found->tag = entry.tag;
        found->unit = unit;
        found->offset = offset;
        const sym_debug_section *info = &unit->file->sections.info;
        if (!found->line && HAS_SLOT(&entry, SLOT_DECL_LINE))
            found->line = (uint32_t)entry.values[SLOT_DECL_LINE].number;
        if (wants_linkage_name && !found->linkage_name.size && HAS_SLOT(&entry, SLOT_LINKAGE_NAME))
            SYM_TRY(dw_string(unit, entry.values[SLOT_LINKAGE_NAME], info, &found->linkage_name));
        if (found->linkage_name.size && found->line)
            break;
        if (!found->name.size && HAS_SLOT(&entry, SLOT_NAME))
            SYM_TRY(dw_string(unit, entry.values[SLOT_NAME], info, &found->name));
        if (!HAS_SLOT(&entry, SLOT_ORIGIN))
            break;
        unit = dw_follow_reference(unit, entry.values[SLOT_ORIGIN], &offset);
    }
    return SYM_OK;
}

/* The innermost container of an entry, or NULL. */
static sym_error container_of(const declaration *inner, const dw_container **container)
{
    const sym_vec *containers;
    *container = NULL;
    if (inner->unit->is_c)
        return SYM_OK;
    SYM_TRY(dw_containers(inner->unit, &containers));
    const dw_container *all = containers->data;
    size_t before = sym_count_up_to(all, containers->length, sizeof *all, inner->offset - 1);
    uint32_t at = (uint32_t)before - 1;
    while (at != SYM_NONE && all[at].end <= inner->offset)
        at = all[at].parent;
    if (at != SYM_NONE)
        *container = &all[at];
    return SYM_OK;
}

static sym_error append_qualified(const declaration *inner, unsigned depth, sym_vec *text)
{
    const dw_container *container;
    SYM_TRY(container_of(inner, &container));
    if (container && depth < MOST_QUALIFIERS) {
        declaration outer;
        SYM_TRY(read_declaration(inner->unit, container->offset, false, &outer));
        SYM_TRY(append_qualified(&outer, depth + 1, text));
        SYM_TRY(sym_vec_append(text, "::", 2, 1));
    }
    if (inner->name.size)
        return sym_vec_append(text, inner->name.data, inner->name.size, 1);
    const char *unnamed = inner->tag == DW_TAG_namespace ? "(anonymous namespace)" : "(anonymous)";
    return sym_vec_append(text, unnamed, strlen(unnamed), 1);
}

sym_error dw_function_name(dw_unit *unit, uint64_t offset, sym_vec *text, uint32_t *start_line)
{
    declaration found;
    SYM_TRY(read_declaration(unit, offset, true, &found));
    *start_line = found.line;
    if (found.linkage_name.size)
        return sym_vec_append(text, found.linkage_name.data, found.linkage_name.size, 1);
    return found.name.size ? append_qualified(&found, 0, text) : SYM_OK;
}
