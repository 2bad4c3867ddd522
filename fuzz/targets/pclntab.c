/* Go's table of functions, which also serves as the image that holds its inlined calls. */
#include "core/dwarf/pclntab.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    sym_section all = {data, size};
    bool big_endian = size > 3 && data[0] == 0xff;
    uint8_t magic = size > 3 ? data[big_endian ? 3 : 0] : 0;
    unsigned version = magic == 0xfa ? 16 : magic == 0xf0 ? 18 : 20;
    sym_go go = {all, big_endian, version, 0x1000, 0x8000, all, 0x8000};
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
