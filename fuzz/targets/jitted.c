/* A file of `perf inject --jit`, which must have the id that the seeds have. */
#include "core/symbols/jitted.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char id[] = "twenty bytes of id..";
    sym_only_function found;
    sym_cursor name = sym_jitted_function(sym_cursor_over(data, size, false),
                                          sym_cursor_over(id, strlen(id), false), &found);
    if (!name.size != !found.size ||
        (name.size && (name.data < data || name.data + name.size > data + size)))
        abort();
    return 0;
}
