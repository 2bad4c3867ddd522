/* Call frame information, and walks through it.
 *
 * The input is a byte of flags, the link-time addresses of the section and of 8 KiB of code, the
 * stack's size, the stack, and the section. The stack serves as the code's instructions too. */
#include "core/base/cursor.h"
#include "core/unwind/unwind.h"

enum { STACK_START = 0x100000, CODE_SIZE = 8192, CAPTURES = 128 };

static void unwind(sym_code *code, const sym_capture *captures, const sym_timeline *mappings)
{
    static const int32_t pids[CAPTURES];
    static const uint64_t clocks[CAPTURES];
    uint32_t stacks[CAPTURES], link_callers[CAPTURES];
    uint8_t cuts[CAPTURES];
    memset(stacks, 0xff, sizeof stacks);
    sym_recorder recorder = {0};
    sym_unwinder unwinder = {.layers = {{&mappings, 1, NULL, 0}}, .sample_count = CAPTURES,
                             .pids = pids, .clocks = clocks, .stacks = stacks, .cuts = cuts,
                             .link_callers = link_callers, .recorder = &recorder};
    sym_code by_value[] = {{.kind = SYM_CODE_UNMAPPED}, {.kind = SYM_CODE_GENERATED}, *code};
    for (size_t at = 0, done, stops = 0;; stops++) {
        if (sym_unwind_captures(&unwinder, captures + at, CAPTURES - at, &done))
            break;
        if ((at += done) == CAPTURES) {
            sym_unwinder_finish(&unwinder, &(size_t){0});
            break;
        }
        sym_code *wanted = &SYM_ITEMS(unwinder.codes, sym_code)[unwinder.wanted];
        if (wanted->kind == SYM_CODE_UNOPENED)
            *wanted = by_value[unwinder.wanted_values[0]];
        else
            wanted->has_text = true;
        if (stops > 3) /* once for each code, and once for the text */
            abort();
    }
    sym_unwinder_free(&unwinder);
    sym_recorder_free(&recorder);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    sym_cursor c = sym_cursor_over(data, size, false);
    uint8_t flags = sym_u8(&c);
    uint64_t section_at = sym_u32(&c), code_at = sym_u16(&c);
    sym_cursor stack = sym_slice(&c, sym_u8(&c) * 8), entries = sym_slice(&c, sym_left(&c));
    sym_cfi_section section = {entries.data, entries.size,     section_at, 0,
                               flags % 4 % 3, flags & 4 ? 4 : 8, flags & 8};
    sym_machine machine = flags & 16 ? SYM_AARCH64 : SYM_X86_64;

    static sym_capture captures[CAPTURES];
    for (uint32_t i = 0; i < CAPTURES; i++) {
        captures[i] = (sym_capture){.known = UINT64_MAX << (flags >> 5), .stack = stack.data,
                                    .stack_size = stack.size, .stack_start = STACK_START,
                                    .sample = i, .machine = machine, .is_precise = i % 4 > 1,
                                    .is_for_chain = i % 16 == 1};
        for (int number = 0; number < SYM_REGISTERS; number++)
            captures[i].registers[number] = STACK_START + 8 * (number % 3);
        captures[i].registers[sym_roles_of(machine).pc] = code_at + 5 * i;
        if (i % 4 == 3) /* where a `ret` would leave it */
            captures[i].registers[sym_roles_of(machine).sp] += 8;
    }

    uint64_t starts[1 + SYM_WINDOW] = {0};
    memset(starts + 1, 0xff, SYM_WINDOW * sizeof *starts);
    uint32_t zeros[2] = {0};
    sym_tree symbols = {starts, zeros, zeros, .count = 1, .bucket_count = 1};
    sym_piece piece = {0, code_at, code_at + CODE_SIZE - 1, NULL, stack.data, stack.size};
    sym_code code = {SYM_CODE_FILE, &piece, 1, &symbols, false};
    if (size % 8 == 7)
        code = (sym_code){SYM_CODE_GENERATED, &piece, 1, NULL, true};
    sym_write writes[] = {{0, 0, STACK_START, 0, 1}, {0, code_at, piece.last, 0, 2}};
    sym_timeline *mappings;
    if (sym_cfi_open(&section, 1, &piece.cfi))
        return 0;
    if (!sym_timeline_build(writes, 2, 1, &mappings)) {
        unwind(&code, captures, mappings);
        sym_timeline_free(mappings);
    }
    sym_cfi_free(piece.cfi);
    return 0;
}
