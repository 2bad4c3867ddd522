/* Tells which C++ names may go to LLVM's demangler, which is quick but has no limits. */
#ifndef SYM_MANGLED_H
#define SYM_MANGLED_H

#include "core/base/strings.h"

/* cffi: begin */
/* Whether this is one C++ name alone, which LLVM is sure to read cheaply and rightly if it can read
 * it at all. */
bool sym_suits_llvm(const char *name, size_t size);
void sym_which_suit_llvm(const sym_strings *names, bool *suits);
/* cffi: end */

#endif
