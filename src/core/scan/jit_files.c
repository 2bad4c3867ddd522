#include "core/scan/jit_files.h"

#include "core/base/words.h"

enum { LONGEST_NAME = 1 << 16 };

/* Steps past a number and the spaces after it. */
static bool read_hex_word(sym_cursor *c, uint64_t *value)
{
    sym_take_hex_prefix(c);
    return sym_take_hex(c, value) && (sym_skip_spaces(c) || !sym_left(c));
}

sym_error sym_hex_lines(const uint8_t *text, size_t size, unsigned count, sym_vec *lines,
                        sym_vec *rejected)
{
    if (size >= UINT32_MAX || count > SYM_MOST_NUMBERS)
        return SYM_TOO_LARGE;
    sym_cursor c = sym_cursor_over(text, size, false);
    for (uint32_t number = 1; sym_left(&c); number++) {
        size_t start = c.position;
        sym_cursor line = sym_line(&c);
        line = sym_first_bytes(line, sym_left(&line)); /* so that positions count from `start` */
        sym_skip_spaces(&line);
        if (!sym_left(&line) || sym_peek(line, 0) == '#')
            continue;
        sym_hex_line parsed = {.line = number};
        bool valid = line.size <= LONGEST_NAME;
        for (unsigned i = 0; valid && i < count; i++)
            valid = read_hex_word(&line, &parsed.numbers[i]);
        parsed.rest_start = start + line.position;
        parsed.rest_size = (uint32_t)sym_left(&line);
        if (valid)
            SYM_TRY(sym_vec_append(lines, &parsed, 1, sizeof parsed));
        else
            SYM_TRY(SYM_PUSH(rejected, uint32_t, number));
    }
    return SYM_OK;
}

/* Layouts follow the kernel's jitdump-specification.txt. */

enum { JIT_CODE_LOAD, JIT_CODE_MOVE, JIT_CODE_DEBUG_INFO, JIT_CODE_UNWINDING_INFO = 4 };
enum { RECORD_HEADER_SIZE = 16, RECORD_ALIGNMENT = 8, SAME_FILE_AS_BEFORE = 0xff };

static sym_error scan_code(sym_cursor *record, sym_jit_code code, sym_vec *codes)
{
    sym_skip(record, 16); /* pid, tid and vma, which Julia leaves at 0 */
    if (code.is_move)
        code.old_address = sym_u64(record);
    code.address = sym_u64(record);
    code.size = sym_u64(record);
    code.index = sym_u64(record);
    if (!code.is_move) {
        code.name_start = record->position;
        size_t name_size = sym_until(record, 0).size;
        code.name_size = (uint32_t)SYM_MIN(name_size, LONGEST_NAME);
        if (code.size <= sym_left(record))
            code.text_start = record->size - code.size;
        else
            code.rules_size = 0;
    }
    return record->failed ? SYM_OK : sym_vec_append(codes, &code, 1, sizeof code);
}

/* The specification has .eh_frame_hdr first, but perf and the JITs have it last. Rules that the
 * process has not mapped say only that the code keeps a frame pointer. */
static sym_cursor read_rules(sym_cursor record)
{
    uint64_t size = sym_u64(&record), header_size = sym_u64(&record), mapped = sym_u64(&record);
    sym_narrow(&record, size);
    sym_narrow(&record, mapped ? size - header_size : 0);
    return record;
}

static sym_error scan_lines(sym_cursor record, sym_vec *lines, size_t *damaged_lines)
{
    sym_jit_line line = {.code_address = sym_u64(&record)};
    size_t first = lines->length;
    for (uint64_t left = sym_u64(&record); left && !record.failed; left--) {
        line.address = sym_u64(&record);
        line.line = sym_u32(&record);
        sym_skip(&record, 4); /* the discriminator */
        size_t file_start = record.position;
        sym_cursor file = sym_until(&record, 0);
        if (file.size != 1 || sym_peek(file, 0) != SAME_FILE_AS_BEFORE) {
            line.file_start = file_start;
            line.file_size = (uint32_t)SYM_MIN(file.size, LONGEST_NAME);
        }
        SYM_TRY(sym_vec_append(lines, &line, 1, sizeof line));
    }
    /* Node 20 can write NULs into a file's name, after which every entry would be misread. */
    if (record.failed || sym_left(&record) >= RECORD_ALIGNMENT) {
        lines->length = first;
        ++*damaged_lines;
    }
    return SYM_OK;
}

sym_error sym_jitdump_scan(const uint8_t *data, size_t size, size_t start, bool big_endian,
                           sym_vec *codes, sym_vec *lines, size_t *end, size_t *damaged_lines)
{
    sym_cursor c = sym_cursor_over(data, size, big_endian);
    sym_cursor no_rules = sym_cursor_over(NULL, 0, big_endian), rules = no_rules;
    sym_seek(&c, start);
    for (;;) {
        *end = c.position;
        uint32_t kind = sym_u32(&c), record_size = sym_u32(&c);
        sym_jit_code code = {.time = sym_u64(&c), .is_move = kind == JIT_CODE_MOVE,
                             .lines_before = lines->length};
        sym_cursor body = sym_part(&c, (uint64_t)record_size - RECORD_HEADER_SIZE);
        if (kind == JIT_CODE_LOAD) {
            code.rules_start = rules.position;
            code.rules_size = (uint32_t)sym_left(&rules);
            rules = no_rules;
        }
        if (kind == JIT_CODE_LOAD || kind == JIT_CODE_MOVE)
            SYM_TRY(scan_code(&body, code, codes));
        else if (kind == JIT_CODE_DEBUG_INFO)
            SYM_TRY(scan_lines(body, lines, damaged_lines));
        else if (kind == JIT_CODE_UNWINDING_INFO)
            rules = read_rules(body);
        if (body.failed)
            return SYM_OK;
    }
}

void sym_guest_addresses(const sym_strings *names, uint64_t *addresses)
{
    for (size_t i = 0; i < names->count; i++) {
        sym_cursor name = sym_string_at(names, i);
        if (!sym_take(&name, "guest-0x") || !sym_is_number(name, 16, &addresses[i]))
            addresses[i] = UINT64_MAX;
    }
}
