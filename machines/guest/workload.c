/* Runs through each kind of code that a recording must name. It has no C library, so that the
 * binary can be kept as a fixture. */
#include <asm/signal.h>
#include <asm/unistd.h>
#include <linux/bpf.h>
#include <linux/fcntl.h>
#include <linux/time_types.h>

#define FUNCTION __attribute__((noipa)) static

enum { PHASE_MILLISECONDS = 400, MONOTONIC_CLOCK = 1, SIGNAL_SET_SIZE = 8 };

static inline long system_call(long number, long a, long b, long c, long d)
{
#if defined(__x86_64__)
    register long r10 __asm__("r10") = d;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10)
                     : "rcx", "r11", "memory");
    return number;
#elif defined(__aarch64__)
    register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c, x3 __asm__("x3") = d;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3) : "memory");
    return x0;
#elif defined(__s390x__)
    register long r1 __asm__("r1") = number, r2 __asm__("r2") = a, r3 __asm__("r3") = b;
    register long r4 __asm__("r4") = c, r5 __asm__("r5") = d;
    __asm__ volatile("svc 0" : "+d"(r2) : "d"(r1), "d"(r3), "d"(r4), "d"(r5) : "memory");
    return r2;
#endif
}

/* A handler returns to the first byte of the trampoline. The function before it never runs, so a
 * frame that has its name is wrong. s390x returns through the vdso. */
#define TEXT_OF(value) #value
#define NUMBER(name) TEXT_OF(name)
#define ASSEMBLY(name, body) ".type " name ", @function\n" name ": " body "\n.size " name ", . - " name "\n"
#if defined(__x86_64__)
#define RETURN_FROM_SIGNAL "movq $" NUMBER(__NR_rt_sigreturn) ", %rax; syscall"
#elif defined(__aarch64__)
#define RETURN_FROM_SIGNAL "mov x8, " NUMBER(__NR_rt_sigreturn) "; svc 0"
#endif
#ifdef RETURN_FROM_SIGNAL
__asm__(".text\n" ASSEMBLY("never_runs", "ret") ASSEMBLY("signal_trampoline", RETURN_FROM_SIGNAL));
void signal_trampoline(void);
#endif

static volatile long counter;

/* It keeps no frame, so on arm64 only the link register has its caller. */
FUNCTION void leaf(void)
{
    for (int i = 0; i < 200; i++)
        counter++;
}

FUNCTION void calls_leaf(void)
{
    for (int i = 0; i < 1000; i++)
        leaf();
}

FUNCTION void on_signal(int number)
{
    calls_leaf();
    counter += number;
}

FUNCTION void raises_signal(void)
{
    struct {
        void (*handler)(int);
        unsigned long flags;
        void (*restorer)(void);
        unsigned long mask;
    } action = {.handler = on_signal};
#ifdef RETURN_FROM_SIGNAL
    action.flags = SA_RESTORER;
    action.restorer = signal_trampoline;
#endif
    system_call(__NR_rt_sigaction, SIGUSR1, (long)&action, 0, SIGNAL_SET_SIZE);
    system_call(__NR_kill, system_call(__NR_getpid, 0, 0, 0, 0), SIGUSR1, 0, 0);
}

/* A call without arguments has one function for 32-bit and 64-bit programs, under several names. */
FUNCTION void asks_for_pid(void)
{
    for (int i = 0; i < 1000; i++)
        system_call(__NR_getpid, 0, 0, 0, 0);
}

FUNCTION void enters_module(void)
{
    long file = system_call(__NR_openat, AT_FDCWD, (long)"/sys/module/spin/parameters/run", O_WRONLY, 0);
    system_call(__NR_write, file, (long)"1", 1, 0);
    system_call(__NR_close, file, 0, 0, 0);
}

FUNCTION void runs_bpf(void)
{
    static const struct bpf_insn count_down[] = {
        {.code = BPF_ALU64 | BPF_MOV | BPF_K, .imm = 100},
        {.code = BPF_ALU64 | BPF_SUB | BPF_K, .imm = 1},
        {.code = BPF_JMP | BPF_JNE | BPF_K, .off = -2},
        {.code = BPF_JMP | BPF_EXIT},
    };
    static union bpf_attr load = {
        .prog_type = BPF_PROG_TYPE_SOCKET_FILTER, .insn_cnt = 4, .prog_name = "count_down"};
    static char packet[64];
    static union bpf_attr run = {.test = {.data_size_in = sizeof packet, .repeat = 20000}};
    if (!run.test.prog_fd) {
        load.insns = (long)count_down;
        load.license = (long)"Dual MIT/GPL";
        run.test.prog_fd = system_call(__NR_bpf, BPF_PROG_LOAD, (long)&load, sizeof load, 0);
        run.test.data_in = (long)packet;
    }
    run.test.data_size_out = 0;
    system_call(__NR_bpf, BPF_PROG_TEST_RUN, (long)&run, sizeof run, 0);
}

FUNCTION long milliseconds(void)
{
    struct __kernel_timespec now = {0};
    system_call(__NR_clock_gettime, MONOTONIC_CLOCK, (long)&now, 0, 0);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

FUNCTION void repeat(void (*phase)(void))
{
    for (long end = milliseconds() + PHASE_MILLISECONDS; milliseconds() < end;)
        phase();
}

void _start(void)
{
    repeat(calls_leaf);
    repeat(raises_signal);
    repeat(asks_for_pid);
    repeat(enters_module);
    repeat(runs_bpf);
    system_call(__NR_exit, 0, 0, 0, 0);
}
