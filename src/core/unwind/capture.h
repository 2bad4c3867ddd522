/* A thread's registers and the top of its stack, as a reader hands them to the unwinder. */
#ifndef SYM_CAPTURE_H
#define SYM_CAPTURE_H

#include "core/base/base.h"
#include "core/dwarf/constants.h"

/* cffi: begin */
typedef enum { SYM_OTHER_MACHINE, SYM_X86_64, SYM_AARCH64 } sym_machine;

/* Up to aarch64's VG, on which the size of a frame with SVE vectors depends. */
#define SYM_REGISTERS 47

typedef struct {
    uint64_t registers[SYM_REGISTERS]; /* by DWARF number */
    uint64_t known;                    /* a bit for each of them that was captured */
    const uint8_t *stack;
    size_t stack_size;
    uint64_t stack_start; /* the run-time address of `stack` */
    uint32_t sample;
    sym_machine machine;
    bool big_endian;
    bool is_all; /* no more of the stack could be read, so a larger copy would not help */
    bool is_precise;   /* the other registers are from after the instruction at the pc */
    bool is_for_chain; /* it has no stack, and is to give the caller that a call chain lacks */
} sym_capture;
/* cffi: end */

/* The DWARF numbers of the registers that locate a frame. */
typedef struct {
    uint8_t pc, sp, fp;
} sym_roles;

SYM_INLINE sym_roles sym_roles_of(sym_machine machine)
{
    return machine == SYM_AARCH64 ? (sym_roles){DW_AARCH64_PC, DW_AARCH64_SP, DW_AARCH64_FP}
                                  : (sym_roles){DW_X86_64_RIP, DW_X86_64_RSP, DW_X86_64_RBP};
}

#endif
