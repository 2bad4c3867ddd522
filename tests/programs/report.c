/* Prints backtraces, or with an argument uses freed memory and races. The marks give lines to expect. */
#include <execinfo.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int shared;

/* ThreadSanitizer can miss two writes at one instant. A relaxed flag orders them, and they still race. */
static int has_written;

static inline __attribute__((always_inline)) int peek(volatile int *cell)
{
    return cell[1]; /* peek */
}

static __attribute__((noinline)) int reader(int *cell)
{
    return peek(cell) + 1; /* reader */
}

static void *racer(void *unused) { shared++; /* racer */
    __atomic_store_n(&has_written, 1, __ATOMIC_RELAXED);
    return unused;
}

static void tracer(int signal)
{
    void *frames[16];
    int count = backtrace(frames, 16); /* tracer */
    backtrace_symbols_fd(frames, count, 1);
    char **lines = backtrace_symbols(frames, count);
    for (int i = 0; i < count; i++)
        dprintf(1, "[12:00] app[%d]: %s\n", signal, lines[i]);
    _exit(0);
}

/* The signal stops it at its first byte. */
static __attribute__((naked, noinline)) void trap(void)
{
    __asm__("ud2"); /* trap */
}

int main(int count, char **arguments)
{
    if (count == 1) {
        signal(SIGILL, tracer);
        trap(); /* main */
    }
    pthread_t thread;
    pthread_create(&thread, NULL, racer, arguments);
    while (!__atomic_load_n(&has_written, __ATOMIC_RELAXED))
        usleep(100);
    shared++;
    pthread_join(thread, NULL);
    int *volatile cell = malloc(16);
    free(cell);
    return reader(cell) * 0;
}
