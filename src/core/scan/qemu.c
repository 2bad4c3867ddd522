#include "core/scan/qemu.h"

#include "core/base/words.h"

void sym_guest_addresses(const sym_strings *names, uint64_t *addresses)
{
    for (size_t i = 0; i < names->count; i++) {
        sym_cursor name = sym_string_at(names, i);
        if (!sym_take(&name, "guest-0x") || !sym_is_number(name, 16, &addresses[i]))
            addresses[i] = UINT64_MAX;
    }
}
