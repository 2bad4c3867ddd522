/* Turns the call chain of a perf.data sample into frames. */
#ifndef SYM_PERF_CHAIN_H
#define SYM_PERF_CHAIN_H

#include "core/scan/perf_sample.h"

/* Adds the sample's frames to the stack being read, and sets its cookie if its chain has one. */
sym_error sym_perf_record_chain(sym_recorder *recorder, sym_perf_sample *p);

/* Where the sample's process was running, or was interrupted; 0 if the chain does not say. */
uint64_t sym_perf_user_address(const sym_perf_sample *p);

#endif
