#include "_generated.h"

#include "_cursor.h"

enum { LONGEST_NAME = 1 << 16 };

static bool is_blank(int byte)
{
    return byte == ' ' || byte == '\t' || byte == '\r';
}

/* The next byte, or -1 at the end. */
static int peek(sym_cursor c)
{
    return sym_left(&c) ? sym_u8(&c) : -1;
}

static void skip_blanks(sym_cursor *c)
{
    while (is_blank(peek(*c)))
        sym_skip(c, 1);
}

static int digit_value(int byte)
{
    if (byte >= '0' && byte <= '9')
        return byte - '0';
    byte |= 0x20;
    return byte >= 'a' && byte <= 'f' ? byte - 'a' + 10 : -1;
}

static bool read_hex(sym_cursor *c, uint64_t *value)
{
    sym_cursor prefixed = *c;
    if (sym_u8(&prefixed) == '0' && (sym_u8(&prefixed) | 0x20) == 'x')
        *c = prefixed;
    size_t start = c->position;
    *value = 0;
    for (int digit; (digit = digit_value(peek(*c))) >= 0; sym_skip(c, 1)) {
        if (*value >> 60)
            return false;
        *value = *value << 4 | (unsigned)digit;
    }
    bool is_number = c->position > start && (peek(*c) < 0 || is_blank(peek(*c)));
    skip_blanks(c);
    return is_number;
}

static size_t size_without_last_blanks(sym_cursor c)
{
    size_t start = c.position, end = c.size;
    for (; end > start; end--) {
        sym_seek(&c, end - 1);
        if (!is_blank(sym_u8(&c)))
            break;
    }
    return end - start;
}

sym_error sym_hex_lines(const uint8_t *text, size_t size, unsigned count, sym_vec *lines,
                        sym_vec *rejected)
{
    if (size >= UINT32_MAX || count > SYM_MOST_NUMBERS)
        return SYM_TOO_LARGE;
    sym_cursor c = sym_cursor_over(text, size, false);
    for (uint32_t number = 1; sym_left(&c); number++) {
        sym_cursor before = c, line = sym_until(&c, '\n');
        size_t start = before.position;
        if (line.failed)
            line = sym_slice(&before, sym_left(&before));
        skip_blanks(&line);
        if (peek(line) < 0 || peek(line) == '#')
            continue;
        sym_hex_line parsed = {.line = number};
        bool valid = line.size <= LONGEST_NAME;
        for (unsigned i = 0; valid && i < count; i++)
            valid = read_hex(&line, &parsed.numbers[i]);
        parsed.rest_start = start + line.position;
        parsed.rest_size = (uint32_t)size_without_last_blanks(line);
        if (valid)
            SYM_TRY(sym_vec_append(lines, &parsed, 1, sizeof parsed));
        else
            SYM_TRY(SYM_PUSH(rejected, uint32_t, number));
    }
    return SYM_OK;
}

/* Layouts follow the kernel's jitdump-specification.txt. */

enum { CODE_LOAD, CODE_MOVE, CODE_DEBUG_INFO, RECORD_HEADER_SIZE = 16, RECORD_ALIGNMENT = 8 };

/* `record_start` is where the cursor's first byte lies in the file. */
static sym_error scan_code(sym_cursor *record, size_t record_start, sym_jit_code code,
                           sym_vec *codes)
{
    sym_skip(record, 16); /* pid, tid and vma, which Julia leaves at 0 */
    if (code.is_move)
        code.old_address = sym_u64(record);
    code.address = sym_u64(record);
    code.size = sym_u64(record);
    code.index = sym_u64(record);
    if (!code.is_move) {
        code.name_start = record_start + record->position;
        size_t name_size = sym_until(record, 0).size;
        code.name_size = (uint32_t)SYM_MIN(name_size, LONGEST_NAME);
    }
    return record->failed ? SYM_OK : sym_vec_append(codes, &code, 1, sizeof code);
}

static sym_error scan_lines(sym_cursor record, size_t record_start, sym_vec *lines,
                            size_t *damaged_lines)
{
    sym_jit_line line = {.code_address = sym_u64(&record)};
    size_t first = lines->length;
    for (uint64_t left = sym_u64(&record); left && !record.failed; left--) {
        line.address = sym_u64(&record);
        line.line = sym_u32(&record);
        sym_skip(&record, 4);
        size_t file_start = record_start + record.position;
        sym_cursor file = sym_until(&record, 0);
        if (file.size != 1 || peek(file) != 0xff) { /* 0xff repeats the last name */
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
    sym_seek(&c, start);
    for (;;) {
        *end = c.position;
        uint32_t kind = sym_u32(&c), record_size = sym_u32(&c);
        sym_jit_code code = {.time = sym_u64(&c), .is_move = kind == CODE_MOVE,
                             .lines_before = lines->length};
        size_t body_start = c.position;
        sym_cursor body = sym_slice(&c, (uint64_t)record_size - RECORD_HEADER_SIZE);
        if (kind == CODE_LOAD || kind == CODE_MOVE)
            SYM_TRY(scan_code(&body, body_start, code, codes));
        else if (kind == CODE_DEBUG_INFO)
            SYM_TRY(scan_lines(body, body_start, lines, damaged_lines));
        if (body.failed)
            return SYM_OK;
    }
}
