/* A range of a file, of which each page is read when it is first needed.
 *
 * It does the work of a mapping. But touching a mapping of a file that was cut short kills the
 * process, and here the read merely fails. */
#ifndef SYM_PAGED_H
#define SYM_PAGED_H

#include "core/base/base.h"

/* cffi: begin */
#define SYM_FILE_ENDED -1

typedef struct sym_paged sym_paged;

/* The descriptor stays the caller's, and must outlive the result. NULL without address space. */
sym_paged *sym_paged_open(int descriptor, uint64_t file_offset, size_t size);

void sym_paged_close(sym_paged *paged);

/* Where the range lies in memory. Only bytes that are loaded mean anything. */
const uint8_t *sym_paged_data(const sym_paged *paged);

/* 0, or why a read failed: an `errno`, or SYM_FILE_ENDED. Nothing is read after a failure. */
int sym_paged_failure(const sym_paged *paged);
/* cffi: end */

/* Makes these bytes of the range valid, or fails. Threads may call it at the same time. */
bool sym_paged_load(sym_paged *paged, const uint8_t *bytes, size_t size);

/* Forgets all that is loaded, if that is more than `most` bytes. No other thread may be reading. */
void sym_paged_trim(sym_paged *paged, size_t most);

#endif
