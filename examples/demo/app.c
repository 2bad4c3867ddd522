/* The program in the demo recording: it counts primes, sorts numbers and hashes text. */
#include <stdio.h>
#include <stdlib.h>

#define NOINLINE __attribute__((noinline))

static inline __attribute__((always_inline)) int divides(unsigned divisor, unsigned number)
{
    return number % divisor == 0;
}

NOINLINE static int is_prime(unsigned number)
{
    for (unsigned divisor = 2; divisor * divisor <= number; divisor++)
        if (divides(divisor, number))
            return 0;
    return 1;
}

NOINLINE static unsigned count_primes(unsigned limit)
{
    unsigned count = 0;
    for (unsigned number = 2; number < limit; number++)
        count += is_prime(number);
    return count;
}

NOINLINE static void insert(unsigned *sorted, unsigned length, unsigned value)
{
    for (; length && sorted[length - 1] > value; length--)
        ((volatile unsigned *)sorted)[length] = sorted[length - 1];
    sorted[length] = value;
}

NOINLINE static unsigned find_median(unsigned count)
{
    unsigned *sorted = calloc(count, sizeof *sorted), state = 1;
    for (unsigned i = 0; i < count; i++)
        insert(sorted, i, state = state * 1664525 + 1013904223);
    unsigned median = sorted[count / 2];
    free(sorted);
    return median;
}

NOINLINE static unsigned hash_text(const char *text, unsigned rounds)
{
    unsigned hash = 2166136261;
    while (rounds--)
        for (const char *c = text; *c; c++)
            hash = (hash ^ (unsigned char)*c) * 16777619;
    return hash;
}

int main(void)
{
    printf("%u primes\n", count_primes(3000000));
    printf("median %u\n", find_median(50000));
    printf("hash %08x\n", hash_text("a wrong name is worse than none", 3000000));
    return 0;
}
