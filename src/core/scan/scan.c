#include "core/scan/scan.h"

sym_error sym_add_text_frame(sym_scan *scan, sym_text_frame frame, sym_cursor name,
                             sym_cursor module)
{
    SYM_TRY(sym_intern_text(&scan->names, name, &frame.name));
    SYM_TRY(sym_intern_text(&scan->modules, module, &frame.module));
    return sym_vec_append(&scan->frames, &frame, 1, sizeof frame);
}

void sym_skip_lines(sym_scan *scan, uint64_t first, uint64_t count)
{
    if (!scan->skipped)
        scan->first_skipped_line = first;
    scan->skipped += count;
}

void sym_scan_free(sym_scan *scan)
{
    sym_interner *interners[] = {&scan->comms, &scan->events,      &scan->names, &scan->modules,
                                 &scan->files, &scan->frame_texts, &scan->groups};
    for (size_t i = 0; i < sizeof interners / sizeof *interners; i++)
        sym_interner_free(interners[i]);
    sym_side_records_free(&scan->side_records);
    sym_vec_free(&scan->frames);
    sym_vec_free(&scan->counted.key);
    sym_vec_free(&scan->gperftools.counts);
    sym_vec_free(&scan->script.group);
}
