/* Matches the x86 instructions of a DynamoRIO trace to those that it was made from. */
#ifndef SYM_TRACE_MATCH_H
#define SYM_TRACE_MATCH_H

#include "core/base/base.h"

enum { SYM_LONGEST_INSTRUCTION = 15, SYM_KEY_BITS = 16 };

/* One line of a listing. Addresses are run-time ones. */
typedef struct {
    uint64_t address;
    uint64_t relative_target; /* what a rip-relative operand points to, or 0 */
    uint8_t bytes[SYM_LONGEST_INSTRUCTION], size;
    bool leads_to_lookup; /* it jumps to DynamoRIO's lookup of indirect branches */

    uint64_t origin; /* the result, for an instruction in the cache; 0 where it cannot be told */

    /* The rest is the matcher's own. */
    uint8_t kind;
    uint64_t keys[2];
    size_t earliest, latest;
} sym_instruction;

/* Valid when zeroed, and reused from trace to trace. */
typedef struct {
    uint32_t round, key_seen_in[1 << SYM_KEY_BITS];
} sym_trace_matcher;

/* Sets the `origin` of each instruction in `body`, in time linear in their number. `originals`
 * is overwritten. */
void sym_match_trace(sym_trace_matcher *matcher, sym_instruction *originals, size_t original_count,
                     sym_instruction *body, size_t body_count);

#endif
