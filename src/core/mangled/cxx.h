/* What a mangled C++ name would cost LLVM's demangler, which limits neither its recursion nor its
 * output: back-references can double that every few bytes.
 *
 * The name is walked by the grammar of the Itanium C++ ABI, and each back-reference is charged what
 * its target cost. The bound holds because the walk parts the text, and numbers its substitutions,
 * just as LLVM 23 does. It may pass a name that LLVM refuses, for which LLVM prints nothing. */
#ifndef SYM_CXX_H
#define SYM_CXX_H

#include "core/base/base.h"

/* cffi: begin */
#define SYM_CXX_UNBOUNDED 0x7fffffffffff
#define SYM_CXX_UNREADABLE 0xffffffffffff

/* The most bytes that LLVM prints, or prints and takes back, for a name. It is SYM_CXX_UNBOUNDED if
 * the name is too long or too deep, refers to itself, or there is no memory to tell. */
uint64_t sym_cxx_bound(const char *name);

/* Appends a name that means the same, and avoids what compilers write but LLVM cannot read. Its
 * spelling is the true one, but for the start `'lambda'(`, one `::\1)`, and `{\1}.` for `::`.
 * With `gcc_scopes`, a scope in an expression is taken to be a whole type. */
sym_error sym_cxx_reword(const char *name, size_t size, bool gcc_scopes, sym_vec *reworded);
/* cffi: end */

#endif
