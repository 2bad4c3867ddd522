#include "shared.h"

volatile int sink;

/* Never called. If LARGE, its range covers live code once a linker has moved it to address 0. */
#define FOUR(step) step step step step
int discarded(int value)
{
#ifdef LARGE
    FOUR(FOUR(FOUR(FOUR(sink = 1; sink = 2; sink = 3;))))
#endif
    return middle(value);
}

__attribute__((noinline)) void give_up(int value)
{
    sink = -value;
}

static __attribute__((noinline)) int hidden(int value)
{
    return middle(value) + 3; /* mark: hidden */
}

__attribute__((noinline)) int twin_one(int value)
{
    return innermost(value) * 11;
}

__attribute__((noinline)) int twin_two(int value)
{
    return innermost(value) * 11;
}

__attribute__((noinline)) int checksum(const int *values, int count)
{
    int sum = 0;
    for (int i = 0; i < count; i++) {
        if (values[i] < 0) {
            give_up(middle(values[i]));
            give_up(sum);
        }
        sum += i % 3 ? middle(values[i]) : hidden(sum);
    }
    return sum;
}
