/* Defines a function that burns about 40 ms of CPU time in its own body. */
#define SPIN(name)                                             \
    __attribute__((noinline)) void name(void)                  \
    {                                                          \
        for (volatile unsigned i = 0; i < 40000000; i++) {     \
        }                                                      \
    }
