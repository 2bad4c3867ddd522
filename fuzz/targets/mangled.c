#include "core/mangled/cxx.h"

/* A name is measured as it is and in both rewordings, as the demangler does. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *name = calloc(size + 1, 1);
    if (!name)
        return 0;
    memcpy(name, data, size);
    sym_cxx_bound(name);
    for (int gcc_scopes = 0; gcc_scopes < 2; gcc_scopes++) {
        sym_vec reworded = {0};
        if (!sym_cxx_reword(name, size, gcc_scopes, &reworded) &&
            !sym_vec_append(&reworded, "", 1, 1))
            sym_cxx_bound(reworded.data);
        sym_vec_free(&reworded);
    }
    free(name);
    return 0;
}
