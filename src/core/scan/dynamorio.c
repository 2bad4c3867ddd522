/* The layouts are those that `output_trace` and `pcprofile_results` print in DynamoRIO's core. */
#include "core/scan/dynamorio.h"

#include "core/base/words.h"

enum { LONGEST_INSTRUCTION = 15, KEY_BITS = 16 };

/* One line of a listing. Addresses are run-time ones. */
typedef struct {
    uint64_t address;
    uint64_t relative_target; /* what a rip-relative operand points to, or 0 */
    uint8_t bytes[LONGEST_INSTRUCTION], size;
    bool leads_to_lookup; /* it jumps to DynamoRIO's lookup of indirect branches */

    uint64_t origin; /* the result, for an instruction in the cache; 0 where it cannot be told */

    /* The rest is the matcher's own. */
    uint8_t kind;
    uint64_t keys[2];
    size_t earliest, latest;
} sym_instruction;

/* Valid when zeroed, and reused from trace to trace. */
typedef struct {
    uint32_t round, key_seen_in[1 << KEY_BITS];
} sym_trace_matcher;

/* Matching the x86 instructions of a trace to those that it was made from.
 *
 * DynamoRIO keeps the order of instructions. It copies most, rewrites branches and rip-relative
 * operands, drops direct jumps, and adds code of its own and of its client, which may look just
 * like the program's. So an instruction is matched only if it has the same place in the earliest
 * and in the latest way of finding all of them in order. Each round works between the matches of
 * the last. */

typedef enum {
    PLAIN,
    RELATIVE,
    CONDITIONAL,
    JUMP,
    CALL,
    INDIRECT,
    /* These tell something only in the cache. */
    PUSH_CONSTANT,
    LOAD_CONSTANT,
    SPILL,
    EPILOGUE /* restores a register or the flags, or writes the upper half of a return address */
} kind;

typedef enum { BY_BYTES, BY_EFFECT } key_type;

/* The last round finds the copies that look like the end of a rewritten instruction. */
static const key_type ROUNDS[] = {BY_BYTES, BY_EFFECT, BY_BYTES};
enum { ROUND_COUNT = sizeof ROUNDS / sizeof *ROUNDS };

enum {
    ADD_AL = 0x04, TWO_BYTE = 0x0f, ES = 0x26, CS = 0x2e, SS = 0x36, DS = 0x3e, REX = 0x40,
    FS = 0x64, GS = 0x65, OPERAND_SIZE = 0x66, ADDRESS_SIZE = 0x67, PUSH_IMM32 = 0x68,
    JCC_SHORT = 0x70, JCC_NEAR = 0x80, MOV_LOAD = 0x8b, SAHF = 0x9e, MOV_LOAD_RAX = 0xa1,
    MOV_IMM = 0xb8, RET_IMM = 0xc2, RET = 0xc3, MOV_STORE_IMM = 0xc7, LOOPNE = 0xe0, JRCXZ = 0xe3,
    CALL_NEAR = 0xe8, JMP_NEAR = 0xe9, JMP_SHORT = 0xeb, REPNE = 0xf2, REP = 0xf3, GROUP_5 = 0xff
};
enum { GROUP_5_CALL = 2, GROUP_5_JMP = 4, AT_RSP_PLUS_4 = 0x042444, MODRM_REGISTER = 0xc0 };
/* DynamoRIO spills to the first four slots of its thread-local storage, and clients to others. */
enum { LAST_OWN_SLOT = 0x18, RESTORE_OVERFLOW = 0x7f };

static bool is_prefix(uint8_t byte)
{
    return (byte & 0xf0) == REX || (byte >= FS && byte <= ADDRESS_SIZE) || byte == REPNE ||
           byte == REP || byte == ES || byte == CS || byte == SS || byte == DS;
}

/* The kind of an instruction. `operand` is set to its constant, or to how far it branches. */
static kind decode(const sym_instruction *instruction, int32_t *operand)
{
    sym_cursor c = sym_cursor_over(instruction->bytes, instruction->size, false);
    bool is_thread_local = false;
    uint8_t opcode;
    while (is_prefix(opcode = sym_u8(&c)))
        is_thread_local |= opcode == FS || opcode == GS;
    sym_cursor operands = c;
    uint8_t next = sym_u8(&c);

    if ((opcode & 0xf0) == JCC_SHORT || (opcode >= LOOPNE && opcode <= JRCXZ)) {
        *operand = (int8_t)next;
        return CONDITIONAL;
    }
    if (opcode == TWO_BYTE && (next & 0xf0) == JCC_NEAR) {
        *operand = (int32_t)sym_u32(&c);
        return CONDITIONAL;
    }
    if (opcode == JMP_NEAR || opcode == JMP_SHORT)
        return JUMP;
    if (opcode == CALL_NEAR)
        return CALL;
    unsigned operation = next >> 3 & 7;
    if (opcode == RET || opcode == RET_IMM ||
        (opcode == GROUP_5 && (operation == GROUP_5_CALL || operation == GROUP_5_JMP)))
        return INDIRECT;
    if (instruction->relative_target)
        return RELATIVE;
    if (opcode == PUSH_IMM32 || (opcode & 0xf8) == MOV_IMM) {
        *operand = (int32_t)sym_u32(&operands);
        return opcode == PUSH_IMM32 ? PUSH_CONSTANT : LOAD_CONSTANT;
    }
    if (opcode == MOV_STORE_IMM && next >= MODRM_REGISTER) {
        *operand = (int32_t)sym_u32(&c);
        return LOAD_CONSTANT;
    }
    if (is_thread_local) {
        sym_skip(&c, 1); /* the SIB byte */
        uint8_t slot = opcode == MOV_LOAD_RAX ? next : sym_u8(&c);
        bool is_load = opcode == MOV_LOAD_RAX || opcode == MOV_LOAD;
        return is_load && slot <= LAST_OWN_SLOT ? EPILOGUE : SPILL;
    }
    bool restores_flags = opcode == SAHF || (opcode == ADD_AL && next == RESTORE_OVERFLOW);
    bool ends_push = opcode == MOV_STORE_IMM && sym_uint(&operands, 3) == AT_RSP_PLUS_4;
    return restores_flags || ends_push ? EPILOGUE : PLAIN;
}

static uint64_t end_of(const sym_instruction *instruction)
{
    return instruction->address + instruction->size;
}

static bool is_rewritten(const sym_instruction *instruction)
{
    return instruction->kind >= RELATIVE && instruction->kind <= INDIRECT;
}

/* Keys are never 0, which stands for none. */

static uint64_t key_of_bytes(const sym_instruction *instruction)
{
    uint64_t hash = 0xcbf29ce484222325; /* FNV-1a */
    for (unsigned i = 0; i < instruction->size; i++)
        hash = (hash ^ instruction->bytes[i]) * 0x100000001b3;
    return hash | 1;
}

static uint64_t key_of_effect(kind effect, uint64_t address)
{
    return (uint64_t)effect << 32 | (uint32_t)address;
}

static void describe_original(sym_instruction *original)
{
    int32_t operand;
    kind own = original->kind = decode(original, &operand);
    uint64_t target = own == RELATIVE ? original->relative_target : 0;
    uint64_t effect = key_of_effect(own, own == CALL ? end_of(original) : target);
    original->keys[BY_BYTES] = is_rewritten(original) ? 0 : key_of_bytes(original);
    original->keys[BY_EFFECT] = is_rewritten(original) && own != JUMP ? effect : 0;
}

static void describe_copy(sym_instruction *copy, uint64_t body_end)
{
    int32_t operand = 0;
    kind own = copy->kind = decode(copy, &operand);
    /* A branch to a later place in the trace is in added code; the program's own ones leave it. */
    bool stays = operand >= 0 && end_of(copy) + (uint64_t)operand < body_end;
    copy->origin = 0;
    copy->keys[BY_BYTES] = key_of_bytes(copy);
    copy->keys[BY_EFFECT] = copy->leads_to_lookup          ? key_of_effect(INDIRECT, 0)
                            : own == CONDITIONAL && !stays ? key_of_effect(CONDITIONAL, 0)
                            : own == PUSH_CONSTANT         ? key_of_effect(CALL, (uint64_t)operand)
                            : own == LOAD_CONSTANT ? key_of_effect(RELATIVE, (uint64_t)operand)
                            : own == RELATIVE      ? key_of_effect(RELATIVE, copy->relative_target)
                                                   : 0;
}

/* Unmatched instructions that belong together. */
typedef struct {
    sym_instruction *originals, *body;
    size_t original_count, body_count;
    const sym_instruction *before, *after; /* the matched originals around them, or NULL */
} stretch;

static uint32_t *seen_in(sym_trace_matcher *matcher, uint64_t key)
{
    return &matcher->key_seen_in[key * 0x9e3779b97f4a7c15 >> (64 - KEY_BITS)];
}

/* Sets `earliest` and `latest` for each original whose key is in the body, and leaves them
 * different for the others. False if those are not all there in order. */
static bool find_in_order(sym_trace_matcher *matcher, stretch s, key_type type)
{
    const size_t absent = SIZE_MAX;
    matcher->round++;
    for (size_t place = 0; place < s.body_count; place++)
        *seen_in(matcher, s.body[place].keys[type]) = matcher->round;

    size_t place = 0;
    for (size_t i = 0; i < s.original_count; i++) {
        sym_instruction *original = &s.originals[i];
        uint64_t key = original->keys[type];
        original->earliest = absent;
        original->latest = 0;
        if (!key || *seen_in(matcher, key) != matcher->round)
            continue;
        while (place < s.body_count && s.body[place].keys[type] != key)
            place++;
        if (place == s.body_count)
            return false;
        original->earliest = place++;
    }
    place = s.body_count;
    for (size_t i = s.original_count; i--;) {
        sym_instruction *original = &s.originals[i];
        if (original->earliest == absent)
            continue;
        do
            place--;
        while (s.body[place].keys[type] != original->keys[type]);
        original->latest = place;
    }
    return true;
}

/* Added code comes before the instruction that it serves; at the end of a trace, it is the exit. */
static void attribute_added_code(stretch s)
{
    const sym_instruction *served = s.after ? s.after : s.before;
    if (s.original_count) {
        bool runs_on = !s.after || end_of(s.originals) == s.after->address;
        served = s.original_count == 1 && runs_on ? s.originals : NULL;
    }
    for (size_t place = 0; served && place < s.body_count; place++)
        s.body[place].origin = served->address;
}

/* Gives an original its match at `place` and the code that completes it, up to `limit`. Returns
 * the place after that. */
static size_t claim(const sym_instruction *original, sym_instruction *body, size_t place,
                    size_t limit)
{
    /* An operand that is out of reach is loaded into a register, and then used. */
    bool awaits_use = original->kind == RELATIVE && body[place].kind == LOAD_CONSTANT;
    body[place++].origin = original->address;
    if (awaits_use && place < limit && body[place].kind == PLAIN)
        body[place++].origin = original->address;
    while (is_rewritten(original) && place < limit && body[place].kind == EPILOGUE)
        body[place++].origin = original->address;
    return place;
}

/* The first matched original from `start` on, or their number. */
static size_t next_match(stretch s, size_t start)
{
    while (start < s.original_count && s.originals[start].earliest != s.originals[start].latest)
        start++;
    return start;
}

static void match(sym_trace_matcher *matcher, stretch s, unsigned round)
{
    if (!s.body_count)
        return;
    if (round == ROUND_COUNT || !s.original_count) {
        attribute_added_code(s);
        return;
    }
    if (!find_in_order(matcher, s, ROUNDS[round]))
        return;
    const sym_instruction *before = s.before;
    for (size_t start = 0, place = 0; start <= s.original_count;) {
        size_t end = next_match(s, start);
        const sym_instruction *after = end < s.original_count ? &s.originals[end] : s.after;
        size_t limit = end < s.original_count ? after->earliest : s.body_count;
        if (start)
            place = claim(before, s.body, before->earliest, limit);
        stretch between = {s.originals + start, s.body + place, end - start, limit - place, before,
                           after};
        match(matcher, between, round + 1);
        before = after;
        start = end + 1;
    }
}

/* Sets the `origin` of each instruction in `body`, in time linear in their number. `originals`
 * is overwritten. */
static void match_trace(sym_trace_matcher *matcher, sym_instruction *originals,
                        size_t original_count, sym_instruction *body, size_t body_count)
{
    size_t kept = 0;
    for (size_t i = 0; i < original_count; i++) {
        describe_original(&originals[i]);
        if (originals[i].kind != JUMP || i + 1 == original_count)
            originals[kept++] = originals[i];
    }
    for (size_t place = 0; place < body_count; place++)
        describe_copy(&body[place], end_of(&body[body_count - 1]));
    match(matcher, (stretch){originals, body, kept, body_count, NULL, NULL}, 0);
}

/* Reading a dump of traces. */

typedef enum { OUTSIDE, HEADER, ORIGINALS, BODY, STUBS } section;

typedef struct {
    section section;
    bool is_damaged;
    bool starts_block; /* the next instruction need not follow the last */
    sym_vec originals, body;
    size_t entry; /* where in the body the code begins that follows the entry prefix */
    sym_trace_matcher *matcher;
    sym_dynamorio_log *log;
} dump;

/* Steps over `0x` and a number. Returns how many digits it had, or 0. */
static size_t take_address(sym_cursor *c, uint64_t *address)
{
    return sym_take_hex_prefix(c) ? sym_digits(c, 16, address) : 0;
}

/* Steps over the words that are one byte each, and adds them to an instruction. */
SYM_INLINE void take_bytes(dump *d, sym_cursor *line, sym_instruction *instruction)
{
    sym_skip_spaces(line);
    for (sym_cursor rest = *line;; *line = rest) {
        uint64_t byte;
        if (!sym_is_number(sym_slice(&rest, 2), 16, &byte) ||
            (sym_left(&rest) && !sym_skip_spaces(&rest)))
            return;
        if (instruction->size == LONGEST_INSTRUCTION)
            d->is_damaged = true;
        else
            instruction->bytes[instruction->size++] = (uint8_t)byte;
    }
}

/* The disassembly says two things that the bytes do not, both in angle brackets. */
static void read_remarks(sym_cursor text, sym_instruction *instruction)
{
    sym_until(&text, '<');
    if (sym_take(&text, "rel>")) {
        sym_skip(&text, sym_find(text, "0x"));
        take_address(&text, &instruction->relative_target);
    } else if (sym_left(&text)) {
        instruction->leads_to_lookup =
            sym_find(text, "_ibl_") < sym_left(&text) || sym_find(text, "_cmp_") < sym_left(&text);
    }
}

/* A line is an instruction, more bytes of the last one, or a note that says nothing to us. */
static sym_error read_listing(dump *d, sym_cursor line, sym_vec *listing)
{
    sym_instruction *last =
        listing->length ? &SYM_ITEMS(*listing, sym_instruction)[listing->length - 1] : NULL;
    sym_instruction instruction = {0};
    if (!take_address(&line, &instruction.address)) {
        if (last)
            take_bytes(d, &line, last);
        return SYM_OK;
    }
    take_bytes(d, &line, &instruction);
    if (!instruction.size) {
        uint64_t word;
        size_t digits = sym_digits(&line, 16, &word);
        d->log->is_foreign |= digits == 4 || digits == 8;
        d->is_damaged = true;
    }
    read_remarks(line, &instruction);
    if (last && !d->starts_block && last->address + last->size != instruction.address)
        d->is_damaged = true;
    d->starts_block = false;
    return sym_vec_append(listing, &instruction, 1, sizeof instruction);
}

static sym_error add_translation(sym_vec *translations, const sym_instruction *copy)
{
    sym_translation own = {copy->address, copy->address + copy->size - 1, copy->origin};
    if (!own.origin || own.last < own.first)
        return SYM_OK;
    if (translations->length) {
        sym_translation *last = (sym_translation *)translations->data + translations->length - 1;
        if (last->origin == own.origin && last->last < own.first && last->last + 1 == own.first) {
            last->last = own.last;
            return SYM_OK;
        }
    }
    return sym_vec_append(translations, &own, 1, sizeof own);
}

static sym_error end_trace(dump *d)
{
    sym_instruction *originals = d->originals.data, *body = d->body.data;
    if (d->is_damaged || !d->body.length) {
        d->log->damaged++;
        return SYM_OK;
    }
    if (!d->originals.length) {
        d->log->without_origins++;
        return SYM_OK;
    }
    d->log->whole++;
    for (size_t i = 0; i < d->entry; i++)
        body[i].origin = originals[0].address;
    match_trace(d->matcher, originals, d->originals.length, body + d->entry,
                d->body.length - d->entry);
    for (size_t i = 0; i < d->body.length; i++)
        SYM_TRY(add_translation(&d->log->ranges, &body[i]));
    return SYM_OK;
}

/* `end` is the place in the text that follows the line. */
static sym_error read_line(dump *d, sym_cursor line, size_t end)
{
    sym_skip_spaces(&line);
    if (sym_starts_with(line, "TRACE #")) {
        d->log->damaged += d->section != OUTSIDE;
        d->section = HEADER;
        d->is_damaged = false;
        d->originals.length = d->body.length = d->entry = 0;
    } else if (sym_starts_with(line, "END TRACE")) {
        d->is_damaged |= d->section < BODY;
        d->section = OUTSIDE;
        return end_trace(d);
    } else if (d->section == HEADER) {
        if (sym_starts_with(line, "ORIGINAL CODE")) {
            d->section = ORIGINALS;
            return SYM_PUSH(&d->log->listings, uint64_t, end);
        }
        if (sym_starts_with(line, "Body"))
            d->section = BODY;
    } else if (d->section == ORIGINALS) {
        if (sym_take(&line, "basic block")) {
            d->starts_block = true;
            sym_until(&line, ':');
            sym_skip_spaces(&line);
        }
        if (sym_starts_with(line, "END ORIGINAL"))
            d->section = HEADER;
        else
            return read_listing(d, line, &d->originals);
    } else if (d->section == BODY) {
        /* Exit stubs run once, until the exit is linked, and the dump misplaces those that were. */
        if (sym_starts_with(line, "-------- exit stub"))
            d->section = STUBS;
        else if (sym_starts_with(line, "-------- normal entry"))
            d->entry = d->body.length;
        else
            return read_listing(d, line, &d->body);
    }
    return SYM_OK;
}

sym_error sym_trace_dump_scan(const uint8_t *text, size_t size, sym_dynamorio_log *log)
{
    dump d = {.matcher = SYM_ARRAY(sym_trace_matcher, 1), .log = log};
    sym_error error = d.matcher ? SYM_OK : SYM_NO_MEMORY;
    for (sym_cursor c = sym_cursor_over(text, size, false); !error && sym_left(&c);) {
        sym_cursor line = sym_line(&c);
        error = read_line(&d, line, c.position);
    }
    log->damaged += d.section != OUTSIDE;
    sym_vec_free(&d.originals);
    sym_vec_free(&d.body);
    free(d.matcher);
    return error;
}

/* The rest of "pc=0x... #=30 in trace @0x... w/ offs 0x...". All three numbers have one width. */
static bool read_place(sym_cursor line, size_t width, sym_translation *range)
{
    sym_until(&line, '@');
    if (take_address(&line, &range->origin) != width)
        return false;
    sym_word(&line); /* w/ */
    sym_word(&line); /* offs */
    sym_skip_spaces(&line);
    uint64_t offset = 0;
    bool is_whole = take_address(&line, &offset) == width;
    range->first = range->last - offset;
    return is_whole && offset <= UINT16_MAX && offset <= range->last;
}

sym_error sym_pc_samples_scan(const uint8_t *text, size_t size, sym_dynamorio_log *log)
{
    for (sym_cursor c = sym_cursor_over(text, size, false); sym_left(&c);) {
        sym_cursor line = sym_line(&c);
        sym_skip_spaces(&line);
        if (!sym_take(&line, "pc="))
            continue;
        sym_translation range = {0};
        size_t width = take_address(&line, &range.last);
        sym_word(&line); /* the count */
        bool is_whole = sym_equals(sym_word(&line), "in") && width;
        sym_cursor where = sym_word(&line);
        bool is_trace = sym_equals(where, "trace");
        if (is_whole && !is_trace && !sym_equals(where, "fragment"))
            continue;
        sym_vec *kind = is_trace ? &log->sampled_traces : &log->ranges;
        if (is_whole && read_place(line, width, &range))
            SYM_TRY(sym_vec_append(kind, &range, 1, sizeof range));
        else
            log->damaged++;
    }
    return SYM_OK;
}
