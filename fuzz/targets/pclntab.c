/* Go's table of functions, which also serves as the image that holds its inlined calls. */
#include "core/dwarf/pclntab.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    sym_section all = {data, size};
    sym_go go = {all, size && data[0] == 0xff, 0x1000, 0x8000, all, 0x8000};
    sym_vec spans = {0};
    sym_go_functions(&go, &spans);
    sym_vec_free(&spans);
    sym_vec rules = {0};
    sym_go_frame_rules(&go, size % 2, &rules);
    sym_vec_free(&rules);
    sym_decoded code = {0};
    sym_go_decode(&go, &code);
    const sym_step *steps = code.scope_steps.data;
    for (size_t i = 1; i < code.scope_steps.length; i++)
        if (steps[i].start <= steps[i - 1].start)
            abort();
    sym_decoded_free(&code);
    return 0;
}
