/* A walk up one stack, and its step from a frame's registers to its caller's. The step is the
 * unwinder's inner loop, and so lies in a header. What gives a `sym_cut` says why it failed. */
#ifndef SYM_WALK_H
#define SYM_WALK_H

#include "core/base/cursor.h"
#include "core/unwind/unwind.h"

/* One frame of a stack that is being unwound. */
typedef struct {
    uint64_t pc;
    bool is_return; /* the frame's code is at `pc` minus 1 */
    bool is_over;
    sym_cut cut;
    uint64_t values[SYM_REGISTERS];
    uint8_t states[SYM_REGISTERS]; /* why a register is unknown, or 0 */
    const uint8_t *stack;
    uint64_t stack_start, stack_size;
    uint64_t floor;        /* the stack pointer or, where that is unknown, a bound beneath it */
    uint64_t address_mask; /* the bits of a signed return address that are the address */
    int64_t expression_budget;
    uint32_t depth, stalls;
    sym_machine machine;
    bool big_endian, is_all, came_by_frame_pointer;
} sym_walk;

/* What lies at a frame's address. A FILE with no row is one that cannot be unwound there. */
typedef struct {
    sym_code_kind kind;
    const sym_cfi_row *row;
} sym_place;

/* An address further than this above the copy is taken to be on no stack of this thread. */
#define SYM_LARGEST_STACK (64 << 20)

/* Why the copy lacks an address. `elsewhere` is the reason for one that is far from it. */
SYM_INLINE sym_cut sym_not_copied(const sym_walk *walk, uint64_t address, sym_cut elsewhere)
{
    if (address - walk->stack_start > walk->stack_size + SYM_LARGEST_STACK)
        return elsewhere;
    return walk->is_all ? SYM_CUT_NO_COPY : SYM_CUT_SHORT_COPY;
}

SYM_INLINE sym_cut sym_walk_load(const sym_walk *walk, uint64_t address, unsigned width,
                                 uint64_t *value)
{
    sym_cursor c = sym_cursor_over(walk->stack, walk->stack_size, walk->big_endian);
    sym_seek(&c, address - walk->stack_start);
    *value = width == 8 ? sym_u64(&c) : sym_uint(&c, width);
    return c.failed ? sym_not_copied(walk, address, SYM_CUT_BAD_FRAME) : SYM_CUT_NONE;
}

/* In `sym_walk.states`, beside the cuts: `values` has the address at which the register was saved.
 * Few registers are ever needed, so none is loaded before then. */
#define SYM_SAVED 0xff

SYM_INLINE sym_cut sym_walk_register(const sym_walk *walk, uint64_t number, uint64_t *value)
{
    *value = 0;
    if (number >= SYM_REGISTERS)
        return SYM_CUT_BAD_FRAME;
    if (walk->states[number] == SYM_SAVED)
        return sym_walk_load(walk, walk->values[number], 8, value);
    *value = walk->values[number];
    return walk->states[number];
}

/* The value of a rule's DWARF expression. Unless `cfa` is NULL, the expression starts with it. */
sym_cut sym_walk_evaluate(sym_walk *walk, const sym_rule *rule, const uint64_t *cfa,
                          uint64_t *value);

/* A walk may run this many bytes of expressions, and one more for each byte of its stack. A signal
 * frame, the dearest, runs about 100, and takes ten times that of the stack. */
enum { FREE_EXPRESSION_BYTES = 1024 };
/* How many frames in a row may take no stack, as a leaf on aarch64 does. */
enum { MOST_STALLS = 3 };

/* Linux maps nothing below this by default, and nothing above this for a process unless asked. */
#define LOWEST_CODE 0x10000
#define HIGHEST_CODE 0xffffffffffff

typedef enum {
    FRAME_NONE,  /* the address is no code, and belongs in no stack */
    FRAME_EXACT, /* execution stood, or will start, at the address itself */
    FRAME_RETURN
} frame_kind;

/* Linux gives an aarch64 process one of a few widths of address, and signs in the bits above. */
static inline uint64_t mask_for(uint64_t highest)
{
    static const uint8_t widths[] = {36, 39, 42, 47, 48, 52};
    size_t i = 0;
    while (i + 1 < sizeof widths && highest >> widths[i])
        i++;
    return ((uint64_t)1 << widths[i]) - 1;
}

static inline void end_walk(sym_walk *walk, sym_cut cut)
{
    walk->is_over = true;
    walk->cut = cut;
}

static inline void start_walk(sym_walk *walk, const sym_capture *capture, uint64_t highest)
{
    sym_roles roles = sym_roles_of(capture->machine);
    uint64_t pc = capture->registers[roles.pc], sp = capture->registers[roles.sp];
    *walk = (sym_walk){
        .pc = pc,
        .stack = capture->stack,
        .stack_start = capture->stack_start,
        .stack_size = capture->stack_size,
        .floor = sp,
        .address_mask = mask_for(highest | pc | sp << 8 >> 8), /* the top byte may be a tag */
        .expression_budget = FREE_EXPRESSION_BYTES + (int64_t)capture->stack_size,
        .machine = capture->machine,
        .big_endian = capture->big_endian,
        .is_all = capture->is_all,
    };
    memcpy(walk->values, capture->registers, sizeof walk->values);
    for (unsigned i = 0; i < SYM_REGISTERS; i++)
        walk->states[i] = capture->known >> i & 1 ? SYM_CUT_NONE : SYM_CUT_UNSUPPORTED;
    if (capture->machine == SYM_OTHER_MACHINE || walk->states[roles.pc] || walk->states[roles.sp])
        end_walk(walk, SYM_CUT_UNSUPPORTED);
}

SYM_INLINE void set_register(sym_walk *walk, unsigned number, uint64_t value)
{
    walk->values[number] = value;
    walk->states[number] = SYM_CUT_NONE;
}

SYM_INLINE void enter_caller(sym_walk *walk, uint64_t pc, bool is_return)
{
    walk->pc = pc;
    walk->is_return = is_return;
    set_register(walk, sym_roles_of(walk->machine).pc, pc);
    if (!pc)
        end_walk(walk, SYM_CUT_NONE);
}

/* Zero ends a chain of frame records. Outside one, the register may be in any use. */
static inline bool ends_chain(const sym_walk *walk)
{
    return walk->came_by_frame_pointer && !walk->values[sym_roles_of(walk->machine).fp];
}

/* A frame record is the caller's frame pointer, and then the return address. */
static inline sym_cut follow_frame_pointer(sym_walk *walk)
{
    sym_roles roles = sym_roles_of(walk->machine);
    uint64_t record, next, pc;
    sym_cut cut = sym_walk_register(walk, roles.fp, &record);
    if (cut)
        return cut;
    if (record % 8 || record < walk->floor)
        return SYM_CUT_NO_RULES;
    if (sym_walk_load(walk, record, 8, &next) || sym_walk_load(walk, record + 8, 8, &pc))
        return sym_not_copied(walk, record, SYM_CUT_NO_RULES);
    if (!pc && !walk->came_by_frame_pointer)
        return SYM_CUT_NO_RULES;
    memset(walk->states, SYM_CUT_NO_RULES, SYM_CFI_COLUMNS);
    set_register(walk, roles.fp, next);
    walk->floor = record + 16;
    walk->came_by_frame_pointer = true;
    /* On aarch64 a record may lie anywhere in its frame, so it does not give the stack pointer. */
    if (walk->machine == SYM_X86_64)
        set_register(walk, roles.sp, walk->floor);
    enter_caller(walk, walk->machine == SYM_AARCH64 ? pc & walk->address_mask : pc, true);
    return SYM_CUT_NONE;
}

/* Without a stack pointer, a function that saves a frame record is found by its frame pointer. */
static inline sym_cut cfa_by_frame_record(const sym_walk *walk, const sym_cfi_row *row,
                                          uint64_t *cfa)
{
    for (const sym_rule *fp = row->rules; fp + 1 < row->rules + row->rule_count; fp++) {
        const sym_rule *link = fp + 1;
        if (link->column == DW_AARCH64_LR && fp->column == DW_AARCH64_LR - 1 &&
            link->kind == SYM_RULE_AT_OFFSET && fp->kind == SYM_RULE_AT_OFFSET &&
            link->offset == fp->offset + 8) {
            sym_cut cut = sym_walk_register(walk, fp->column, cfa);
            *cfa -= fp->offset;
            return cut;
        }
    }
    return SYM_CUT_NO_RULES;
}

SYM_INLINE sym_cut find_cfa(sym_walk *walk, const sym_cfi_row *row, uint64_t *cfa)
{
    sym_cut cut = SYM_CUT_BAD_FRAME;
    if (row->cfa.kind == SYM_RULE_REGISTER) {
        cut = sym_walk_register(walk, row->cfa.operand, cfa);
        *cfa += row->cfa.offset;
    } else if (row->cfa.kind == SYM_RULE_EXPRESSION) {
        cut = sym_walk_evaluate(walk, &row->cfa, NULL, cfa);
    }
    if (cut == SYM_CUT_NO_RULES && walk->machine == SYM_AARCH64)
        return cfa_by_frame_record(walk, row, cfa);
    return cut;
}

/* Gives the caller's register a value or an address, and returns its state. */
static inline uint8_t apply_rule(sym_walk *walk, const sym_rule *rule, uint64_t cfa,
                                 uint64_t *value)
{
    sym_cut cut;
    *value = cfa + rule->offset;
    switch (rule->kind) {
    case SYM_RULE_AT_OFFSET: return SYM_SAVED;
    case SYM_RULE_OFFSET: return SYM_CUT_NONE;
    case SYM_RULE_REGISTER: return sym_walk_register(walk, rule->operand, value);
    case SYM_RULE_EXPRESSION: return sym_walk_evaluate(walk, rule, &cfa, value);
    case SYM_RULE_AT_EXPRESSION:
        cut = sym_walk_evaluate(walk, rule, &cfa, value);
        return cut ? cut : SYM_SAVED;
    default: return SYM_CUT_BAD_FRAME;
    }
}

/* Turns the frame's registers into its caller's. Every rule speaks of the frame's own. */
static inline void apply_rules(sym_walk *walk, const sym_cfi_row *row, uint64_t cfa)
{
    sym_roles roles = sym_roles_of(walk->machine);
    uint64_t values[SYM_CFI_COLUMNS];
    uint8_t states[SYM_CFI_COLUMNS];
    for (unsigned i = 0; i < row->rule_count; i++)
        states[i] = apply_rule(walk, &row->rules[i], cfa, &values[i]);
    set_register(walk, roles.sp, cfa);
    walk->states[roles.pc] = SYM_CUT_BAD_FRAME;
    for (unsigned i = 0; i < row->rule_count; i++) {
        unsigned column = row->rules[i].column;
        /* An x86-64 epilogue does not say that it has popped a register. The slot is then beneath
         * the copy, and the register has the caller's value again. */
        if (states[i] == SYM_SAVED && values[i] < walk->stack_start && walk->depth == 1 &&
            column != row->return_column)
            continue;
        walk->values[column] = values[i];
        walk->states[column] = states[i];
    }
}

SYM_INLINE sym_cut follow_row(sym_walk *walk, const sym_cfi_row *row)
{
    uint64_t cfa = 0, pc, sp;
    if (walk->floor - walk->stack_start > walk->stack_size)
        return sym_not_copied(walk, walk->floor, SYM_CUT_NO_COPY);
    sym_cut cut = find_cfa(walk, row, &cfa);
    if (cut)
        return cut;
    apply_rules(walk, row, cfa);
    if ((cut = sym_walk_register(walk, row->return_column, &pc)) ||
        (cut = sym_walk_register(walk, sym_roles_of(walk->machine).sp, &sp)))
        return cut;
    /* Only a signal handler on a stack of its own can have its caller beneath it. */
    walk->stalls = sp == walk->floor ? walk->stalls + 1 : 0;
    if (sp < walk->floor ? !row->is_signal || sp >= walk->stack_start
                         : walk->stalls > MOST_STALLS || (walk->stalls && pc == walk->pc))
        return SYM_CUT_BAD_FRAME;
    /* A call overwrites the link register, so the caller's own return address is not in it. */
    walk->states[row->return_column] = SYM_CUT_BAD_FRAME;
    walk->floor = sp;
    walk->came_by_frame_pointer = false;
    enter_caller(walk, row->is_signed ? pc & walk->address_mask : pc, !row->is_signal);
    return SYM_CUT_NONE;
}

/* Why a stack ends at an address where no code is known. */
static inline sym_cut cut_outside_code(const sym_walk *walk, sym_code_kind kind)
{
    if (walk->came_by_frame_pointer)
        return SYM_CUT_NO_RULES;
    bool is_on_stack = walk->pc - walk->stack_start < walk->stack_size;
    bool may_be_code = walk->pc >= LOWEST_CODE && walk->pc <= HIGHEST_CODE && !is_on_stack;
    return kind == SYM_CODE_UNMAPPED && may_be_code ? SYM_CUT_UNMAPPED : SYM_CUT_BAD_FRAME;
}

SYM_INLINE frame_kind step(sym_walk *walk, sym_place here)
{
    if ((here.kind == SYM_CODE_NONE || here.kind == SYM_CODE_UNMAPPED) && walk->depth) {
        end_walk(walk, cut_outside_code(walk, here.kind));
        return FRAME_NONE;
    }
    /* A handler returns to the start of the signal trampoline, which never called it. */
    bool is_return = walk->is_return && !(here.row && here.row->is_signal);
    sym_cut cut = SYM_CUT_NONE;
    walk->depth++;
    if (here.row ? here.row->is_outermost : here.kind != SYM_CODE_MISSING && ends_chain(walk))
        end_walk(walk, SYM_CUT_NONE);
    else if (walk->depth == SYM_MOST_UNWOUND)
        cut = SYM_CUT_TOO_DEEP;
    else if (here.row)
        cut = follow_row(walk, here.row);
    else if (here.kind == SYM_CODE_GENERATED)
        cut = follow_frame_pointer(walk);
    else if (here.kind == SYM_CODE_FILE)
        cut = SYM_CUT_NO_RULES;
    else
        cut = here.kind == SYM_CODE_MISSING ? SYM_CUT_MISSING_FILE
                                            : cut_outside_code(walk, here.kind);
    if (cut)
        end_walk(walk, cut);
    return is_return ? FRAME_RETURN : FRAME_EXACT;
}

/* Nearly every caller's frame is at a fixed distance from its stack or frame pointer, and has its
 * return address at a fixed place. A plain step follows just those three registers. The others
 * become SYM_UNTRACKED, and a walk that is cut for want of one must be made again without such
 * steps. */
#define SYM_UNTRACKED 0xfe

typedef struct {
    uint16_t cfa_offset; /* 0 if the row is not plain */
    int16_t return_offset, fp_offset; /* from the CFA; the second is 0 if that is not saved */
    bool is_from_fp, is_signed;
} sym_plain_rules;

static inline sym_plain_rules plain_rules_of(const sym_cfi_row *row, sym_machine machine)
{
    sym_roles roles = sym_roles_of(machine);
    const sym_plain_rules none = {0};
    if (!row || row->is_signal || row->cfa.kind != SYM_RULE_REGISTER ||
        (row->cfa.operand != roles.sp && row->cfa.operand != roles.fp) || row->cfa.offset >> 16)
        return none;
    sym_plain_rules plain = {(uint16_t)row->cfa.offset, .is_from_fp = row->cfa.operand == roles.fp,
                             .is_signed = row->is_signed};
    for (const sym_rule *rule = row->rules; rule < row->rules + row->rule_count; rule++) {
        int16_t offset = (int16_t)rule->offset;
        if (rule->kind != SYM_RULE_AT_OFFSET || rule->column == roles.sp || offset >= 0 ||
            rule->offset != (uint64_t)offset)
            return none;
        if (rule->column == row->return_column)
            plain.return_offset = offset;
        else if (rule->column == roles.fp)
            plain.fp_offset = offset;
    }
    return plain.return_offset && row->return_column != roles.fp ? plain : none;
}

/* False, with the walk unchanged, wherever `step` might do otherwise. */
SYM_INLINE bool step_plainly(sym_walk *walk, sym_plain_rules plain)
{
    sym_roles roles = sym_roles_of(walk->machine);
    uint64_t cfa, pc, fp = walk->values[roles.fp];
    uint8_t fp_state = walk->states[roles.fp];
    if (!plain.cfa_offset || !walk->depth || walk->depth + 1 == SYM_MOST_UNWOUND ||
        walk->floor - walk->stack_start > walk->stack_size ||
        sym_walk_register(walk, plain.is_from_fp ? roles.fp : roles.sp, &cfa))
        return false;
    cfa += plain.cfa_offset;
    if (cfa <= walk->floor || sym_walk_load(walk, cfa + (uint64_t)plain.return_offset, 8, &pc))
        return false;
    memset(walk->states, SYM_UNTRACKED, SYM_CFI_COLUMNS);
    walk->values[roles.fp] = plain.fp_offset ? cfa + (uint64_t)plain.fp_offset : fp;
    walk->states[roles.fp] = plain.fp_offset ? SYM_SAVED : fp_state;
    set_register(walk, roles.sp, walk->floor = cfa);
    walk->depth++;
    walk->stalls = 0;
    walk->came_by_frame_pointer = false;
    enter_caller(walk, plain.is_signed ? pc & walk->address_mask : pc, true);
    return true;
}

#endif
