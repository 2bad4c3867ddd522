/* Several functions of unlike code that share the time. -DADDED moves them all. */
#define APART __attribute__((noinline))

unsigned long cells[4096];

#ifdef ADDED
APART unsigned long added(volatile unsigned long *x) { return x[1] * x[70] + x[900] / x[3] + 77777; }
#endif

APART unsigned long collatz(unsigned long n)
{
    unsigned long steps = 0;
    for (; n > 1; steps++)
        n = n % 2 ? 3 * n + 1 : n / 2;
    return steps;
}

APART void shuffle(unsigned long seed)
{
    for (int i = 0; i < 512; i++) {
        seed = seed * 6364136223846793005u + 1442695040888963407u;
        cells[seed >> 52] += seed % 1000003 + cells[(i * 37 + 500) % 4093] / 7;
    }
}

APART void insertion_sort(unsigned long *row, int count)
{
    for (int i = 1; i < count; i++)
        for (int j = i; j && row[j - 1] % 65521 > row[j] % 65521; j--) {
            unsigned long held = row[j];
            row[j] = row[j - 1];
            row[j - 1] = held;
        }
}

APART double series(double x)
{
    double sum = 0, term = 1;
    for (int i = 1; i < 200; i++)
        sum += (term *= x / (i + 0.25)) * 1.0001 + cells[i + 300] % 13;
    return sum;
}

int main(void)
{
    for (unsigned long round = 1; round < 12000; round++) {
        shuffle(collatz(round * 7919) + round);
        insertion_sort(cells + round % 4000, 40);
        cells[0] += series(round % 10);
    }
    return 0;
}
