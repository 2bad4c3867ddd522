/* DynamoRIO keeps the order of instructions. It copies most, rewrites branches and rip-relative
 * operands, drops direct jumps, and adds code of its own and of its client, which may look just
 * like the program's. So an instruction is matched only if it has the same place in the earliest
 * and in the latest way of finding all of them in order. Each round works between the matches of
 * the last. */
#include "core/scan/trace_match.h"

#include "core/base/cursor.h"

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
    return &matcher->key_seen_in[key * 0x9e3779b97f4a7c15 >> (64 - SYM_KEY_BITS)];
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

void sym_match_trace(sym_trace_matcher *matcher, sym_instruction *originals, size_t original_count,
                     sym_instruction *body, size_t body_count)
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
