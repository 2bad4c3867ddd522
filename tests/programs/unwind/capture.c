/* Linked into a program, this does what perf would: it writes the main thread's registers and stack
 * to the file `captures`, and at exit the mappings to `maps`. On x86-64 it does so at every
 * instruction; on aarch64, on a timer. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <ucontext.h>
#include <unistd.h>

extern char **environ;
static int output;
static char own_stack[1 << 17], *top;

/* Writes 33 registers in the order of mcontext_t, the stack's size, and the stack. */
static void capture(int number, siginfo_t *info, void *context)
{
    mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
    uint64_t head[34] = {0};
#ifdef __x86_64__
    char *sp = (char *)machine->gregs[REG_RSP];
    memcpy(head, machine->gregs, 17 * 8);
    /* pthread_create is about to block the signal that each step raises. */
    if (!memcmp((void *)machine->gregs[REG_RIP], "\x0f\x05", 2) &&
        machine->gregs[REG_RAX] == SYS_rt_sigprocmask)
        machine->gregs[REG_EFL] &= ~0x100;
#else
    char *sp = (char *)machine->sp;
    memcpy(head, machine->regs, 33 * 8);
#endif
    head[33] = top - sp;
    if (head[33] < 1 << 16 && write(output, head, sizeof head) + write(output, sp, head[33]) < 0)
        _exit(1);
}

__attribute__((constructor)) static void start(void)
{
    struct sigaction action = {.sa_sigaction = capture};
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;
    top = (char *)environ;
    output = creat("captures", 0600);
    sigaltstack(&(stack_t){.ss_sp = own_stack, .ss_size = sizeof own_stack}, NULL);
#ifdef __x86_64__
    sigaction(SIGTRAP, &action, NULL);
    __asm__ volatile("pushf; orl $0x100, (%rsp); popf");
#else
    sigaction(SIGPROF, &action, NULL);
    setitimer(ITIMER_PROF, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
#endif
}

__attribute__((destructor)) static void stop(void)
{
    char text[4096];
    int from = open("/proc/self/maps", O_RDONLY), to = creat("maps", 0600);
    for (ssize_t size; (size = read(from, text, sizeof text)) > 0;)
        if (write(to, text, size) < 0)
            _exit(1);
}
