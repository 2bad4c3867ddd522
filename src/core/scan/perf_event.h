/* The numbers of <linux/perf_event.h> and of perf's own records, as far as the scan uses them.
 * The system's header will not do, as a recording may come from a newer kernel. */
#ifndef SYM_PERF_EVENT_H
#define SYM_PERF_EVENT_H

#include <stdint.h>

enum { PERF_EVENT_HEADER_SIZE = 8, PERF_BRANCH_ENTRY_SIZE = 24 };

/* Types of record */
enum {
    PERF_RECORD_MMAP = 1,
    PERF_RECORD_LOST = 2,
    PERF_RECORD_COMM = 3,
    PERF_RECORD_FORK = 7,
    PERF_RECORD_SAMPLE = 9,
    PERF_RECORD_MMAP2 = 10,
    PERF_RECORD_LOST_SAMPLES = 13,
    PERF_RECORD_KSYMBOL = 17,
    PERF_RECORD_CALLCHAIN_DEFERRED = 22,
    PERF_RECORD_HEADER_ATTR = 64, /* the first of those that perf itself writes */
    PERF_RECORD_HEADER_EVENT_TYPE = 65,
    PERF_RECORD_HEADER_TRACING_DATA = 66,
    PERF_RECORD_HEADER_BUILD_ID = 67,
    PERF_RECORD_AUXTRACE = 71,
    PERF_RECORD_EVENT_UPDATE = 78,
    PERF_RECORD_TIME_CONV = 79,
    PERF_RECORD_HEADER_FEATURE = 80,
    PERF_RECORD_COMPRESSED = 81,
    PERF_RECORD_COMPRESSED2 = 83,
};

/* A record's `misc` */
enum {
    PERF_RECORD_MISC_CPUMODE_MASK = 7,
    PERF_RECORD_MISC_CPUMODE_UNKNOWN = 0,
    PERF_RECORD_MISC_KERNEL = 1,
    PERF_RECORD_MISC_USER = 2,
    PERF_RECORD_MISC_HYPERVISOR = 3,
    PERF_RECORD_MISC_MMAP_DATA = 1 << 13,
};

/* An attr's `sample_type` */
enum {
    PERF_SAMPLE_IP = 1 << 0,
    PERF_SAMPLE_TID = 1 << 1,
    PERF_SAMPLE_TIME = 1 << 2,
    PERF_SAMPLE_ADDR = 1 << 3,
    PERF_SAMPLE_READ = 1 << 4,
    PERF_SAMPLE_CALLCHAIN = 1 << 5,
    PERF_SAMPLE_ID = 1 << 6,
    PERF_SAMPLE_CPU = 1 << 7,
    PERF_SAMPLE_PERIOD = 1 << 8,
    PERF_SAMPLE_STREAM_ID = 1 << 9,
    PERF_SAMPLE_RAW = 1 << 10,
    PERF_SAMPLE_BRANCH_STACK = 1 << 11,
    PERF_SAMPLE_REGS_USER = 1 << 12,
    PERF_SAMPLE_STACK_USER = 1 << 13,
    PERF_SAMPLE_IDENTIFIER = 1 << 16,
};

/* Its `read_format` */
enum {
    PERF_FORMAT_TOTAL_TIME_ENABLED = 1 << 0,
    PERF_FORMAT_TOTAL_TIME_RUNNING = 1 << 1,
    PERF_FORMAT_ID = 1 << 2,
    PERF_FORMAT_GROUP = 1 << 3,
    PERF_FORMAT_LOST = 1 << 4,
};

/* Its `branch_sample_type` */
enum {
    PERF_SAMPLE_BRANCH_CALL_STACK = 1 << 11,
    PERF_SAMPLE_BRANCH_HW_INDEX = 1 << 17,
    PERF_SAMPLE_BRANCH_COUNTERS = 1 << 19,
};

/* A sample's registers */
enum { PERF_SAMPLE_REGS_ABI_NONE = 0, PERF_SAMPLE_REGS_ABI_64 = 2 };
enum { PERF_REG_X86_R8 = 16, PERF_REG_X86_R15 = 23 };

/* Markers in a call chain. Every value from PERF_CONTEXT_MAX upwards is one. */
#define PERF_CONTEXT_KERNEL ((uint64_t)-128)
#define PERF_CONTEXT_USER ((uint64_t)-512)
#define PERF_CONTEXT_USER_DEFERRED ((uint64_t)-640)
#define PERF_CONTEXT_MAX ((uint64_t)-4095)

#endif
