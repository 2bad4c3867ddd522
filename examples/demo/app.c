/* The program in the demo recording: it counts primes, sorts numbers and hashes text.
 * It uses no C library, so that every frame of the recording can be named from this one file,
 * on any machine. */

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

NOINLINE static unsigned find_median(unsigned *sorted, unsigned count)
{
    unsigned state = 1;
    for (unsigned i = 0; i < count; i++)
        insert(sorted, i, state = state * 1664525 + 1013904223);
    return sorted[count / 2];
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
    static unsigned sorted[50000];
    unsigned primes = count_primes(3000000);
    unsigned median = find_median(sorted, sizeof sorted / sizeof *sorted);
    unsigned hash = hash_text("a wrong name is worse than none", 3000000);
    return !(primes && median && hash);
}

/* Linux enters here, on x86-64. A frame pointer of zero marks the outermost frame. */
__attribute__((naked)) void _start(void)
{
    __asm__("xor %ebp, %ebp\n"
            "call main\n"
            "mov %eax, %edi\n"
            "mov $60, %eax\n" /* exit */
            "syscall");
}
