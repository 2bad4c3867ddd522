/* The names that QEMU gives its code. */
#ifndef SYM_QEMU_H
#define SYM_QEMU_H

#include "core/base/strings.h"

/* cffi: begin */
/* addresses[i] = the number in a name of the form `guest-0x4005d0`; UINT64_MAX for any other. */
void sym_guest_addresses(const sym_strings *names, uint64_t *addresses);
/* cffi: end */

#endif
