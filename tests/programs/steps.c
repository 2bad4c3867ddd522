/* Burns time in sixteen functions, each called from main: 32 distinct call sites.
 * With ADDED, a function is put before them all, and with ADDED_LATE before the last four. */
#define FUNCTION __attribute__((noinline)) void

static volatile unsigned sink;

#define TWICE(code) code code
#define UNUSED FUNCTION never_ran(void) { TWICE(TWICE(sink = sink * 3 + 7;)) }
#define STEP(n) FUNCTION step##n(void) { for (int i = 0; i < 3; i++) hot(n + i); sink++; }

#ifdef ADDED
UNUSED
#endif

FUNCTION hot(unsigned seed)
{
    volatile unsigned local[4] = {seed};
    for (unsigned i = 0; i < 600000; i++)
        local[i & 3] += i;
    sink = local[0];
}

STEP(0) STEP(1) STEP(2) STEP(3) STEP(4) STEP(5) STEP(6) STEP(7)
STEP(8) STEP(9) STEP(10) STEP(11)
#ifdef ADDED_LATE
UNUSED
#endif
STEP(12) STEP(13) STEP(14) STEP(15)

int main(void)
{
    step0(), step1(), step2(), step3(), step4(), step5(), step6(), step7();
    step8(), step9(), step10(), step11(), step12(), step13(), step14(), step15();
    return 0;
}
