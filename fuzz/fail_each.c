/* Runs a harness on each file given, once for every allocation that it makes, failing that one. */
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>

extern atomic_long allocations_until_failure, live_allocations;
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int main(int count, char **paths)
{
    static uint8_t data[1 << 24];
    long failures = 0;
    for (int i = 1; i < count; i++) {
        FILE *file = fopen(paths[i], "rb");
        size_t size = fread(data, 1, sizeof data, file);
        fclose(file);
        for (long victim = 1;; victim++, failures++) {
            allocations_until_failure = victim;
            LLVMFuzzerTestOneInput(data, size);
            if (live_allocations) {
                fprintf(stderr, "%s leaks when allocation %ld fails\n", paths[i], victim);
                return 1;
            }
            if (allocations_until_failure > 0)
                break;
        }
    }
    printf("%ld\n", failures);
    return 0;
}
