/* A file of `perf inject --jit`, which must have the id that the seeds have. */
#include "core/symbols/jitted.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *file = (const char *)data, id[] = "twenty bytes of id..";
    sym_only_function found;
    if (sym_jitted_function(file, size, id, strlen(id), &found) &&
        (found.name < file || found.name + found.name_size > file + size))
        abort();
    return 0;
}
