/* Call frame information: for each address of a file, where its caller's registers are. */
#ifndef SYM_CFI_H
#define SYM_CFI_H

#include "core/base/base.h"

/* cffi: begin */
typedef enum {
    SYM_EH_FRAME,
    SYM_EH_FRAME_UNSIZED, /* other data follows its terminator */
    SYM_DEBUG_FRAME
} sym_cfi_format;

typedef struct {
    const uint8_t *data;
    size_t size;
    uint64_t address; /* the link-time address of `data` */
    uint64_t shift;   /* added to every address of code */
    sym_cfi_format format;
    uint8_t word_size;
    bool big_endian;
} sym_cfi_section;

typedef struct sym_cfi sym_cfi;

/* Indexes the functions of each section, whose data must outlive the result. Where sections
 * overlap, the earlier wins. Damaged entries are left out. */
sym_error sym_cfi_open(const sym_cfi_section *sections, size_t count, sym_cfi **out);
void sym_cfi_free(sym_cfi *cfi);
/* cffi: end */

/* Rules are kept for the DWARF registers below this: no vector register locates a frame. */
#define SYM_CFI_COLUMNS 33

typedef enum {
    SYM_RULE_SAME,
    SYM_RULE_UNDEFINED,
    SYM_RULE_AT_OFFSET,     /* saved at CFA + offset */
    SYM_RULE_OFFSET,        /* CFA + offset */
    SYM_RULE_REGISTER,      /* register `operand` + offset */
    SYM_RULE_AT_EXPRESSION, /* saved where the `operand` bytes at `expression` say */
    SYM_RULE_EXPRESSION
} sym_rule_kind;

typedef struct {
    uint8_t kind, column;
    uint32_t operand;
    union {
        uint64_t offset;
        const uint8_t *expression;
    };
} sym_rule;

typedef struct {
    sym_rule cfa; /* UNDEFINED where the information is damaged or past a limit */
    uint8_t rule_count, return_column;
    bool is_signal;    /* what it leads to was interrupted, and made no call */
    bool is_signed;    /* the return address holds an aarch64 authentication code */
    bool is_outermost; /* there is no return address */
    sym_rule rules[];  /* those that are not SAME */
} sym_cfi_row;

/* The row at a link-time address, or NULL where no function covers it. A function's rows are
 * compiled when one is first asked for, and live as long as `cfi`. Any thread may call. */
sym_error sym_cfi_find(sym_cfi *cfi, uint64_t link_address, const sym_cfi_row **row);

/* The first address of the function, or of the gap between functions, that holds an address. */
uint64_t sym_cfi_range_start(const sym_cfi *cfi, uint64_t link_address);

#endif
