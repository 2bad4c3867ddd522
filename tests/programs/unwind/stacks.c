/* Reaches spin() along many kinds of frame. tests/support/unwinding.py lists the true stacks.
 * The argument says how long to spin. */
#define _GNU_SOURCE
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#ifdef __clang__
#define KEEP __attribute__((noinline))
#else
#define KEEP __attribute__((noipa))
#endif
#define NO_TAIL_CALL __asm__ volatile("" ::: "memory")
#define USE(pointer) __asm__ volatile("" : : "r"(pointer) : "memory")

long rounds;
void library_entry(void (*callback)(void));
void faults_at_entry(void), without_rules(void (*callback)(void)), restorer(void);
extern char without_rules_end[];

#define FUNCTION(name, body) \
    ".globl " #name "\n.type " #name ",%function\n" #name ":\n" body ".size " #name ",.-" #name "\n"
/* The byte before faults_at_entry has another name and another frame, so that looking up the
 * interrupted address minus 1 goes wrong twice. restorer is like the vdso's and musl's. */
#ifdef __x86_64__
enum { TRAP_SIZE = 2 };
#define PC(context) (context)->uc_mcontext.gregs[REG_RIP]
__asm__(".text\n"
        FUNCTION(decoy, ".cfi_startproc\npush %rax\n.cfi_def_cfa_offset 16\nud2\n.cfi_endproc\n")
        FUNCTION(faults_at_entry, ".cfi_startproc\nud2\nret\n.cfi_endproc\n")
        FUNCTION(without_rules, "push %rbp\nmov %rsp,%rbp\nsub $48,%rsp\ncall *%rdi\nleave\nret\n")
        ".globl without_rules_end\nwithout_rules_end: nop\n"
        FUNCTION(restorer, "mov $15,%rax\nsyscall\n"));
#else
enum { TRAP_SIZE = 4 };
#define PC(context) (context)->uc_mcontext.pc
__asm__(".text\n"
        FUNCTION(decoy, ".cfi_startproc\nsub sp,sp,16\n.cfi_def_cfa_offset 16\nnop\n.cfi_endproc\n")
        FUNCTION(faults_at_entry, ".cfi_startproc\nudf 0\nret\n.cfi_endproc\n")
        FUNCTION(without_rules,
                 "stp x29,x30,[sp,-64]!\nmov x29,sp\nblr x0\nldp x29,x30,[sp],64\nret\n")
        ".globl without_rules_end\nwithout_rules_end: nop\n"
        FUNCTION(restorer, "mov x8,139\nsvc 0\n"));
#endif

KEEP void spin(void)
{
    for (long i = rounds; i; i--)
        USE(i);
}

KEEP void middle(long a, long b, long c)
{
    spin();
    USE(a + b + c);
}

KEEP void outer(void)
{
    char room[200];
    USE(room);
    middle(rounds, rounds + 1, rounds + 2);
    NO_TAIL_CALL;
}

KEEP void with_alloca(int size)
{
    char *room = alloca(size);
    USE(room);
    middle(size, 1, 2);
    USE(room);
}

KEEP void realigned(int size, long b, long c, long d, long e, long f, long on_stack)
{
    _Alignas(128) char aligned[128];
    char room[size];
    USE(aligned);
    USE(room);
    spin();
    USE(b + c + d + e + f + on_stack);
}

KEEP void recurse(int depth)
{
    depth ? recurse(depth - 1) : spin();
    NO_TAIL_CALL;
}

KEEP void tail_callee(void)
{
    spin();
    NO_TAIL_CALL;
}

KEEP void tail_caller(void)
{
    tail_callee();
}

KEEP void handler(int number, siginfo_t *info, void *context)
{
    spin();
    PC((ucontext_t *)context) += TRAP_SIZE;
}

KEEP void interrupted(void)
{
#ifdef __x86_64__
    sigaction(SIGILL, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO}, NULL);
    faults_at_entry();
#endif
    void *action[4] = {handler, (void *)(SA_SIGINFO | 0x04000000L /* SA_RESTORER */), restorer};
    syscall(SYS_rt_sigaction, SIGILL, action, NULL, 8);
    faults_at_entry();
    NO_TAIL_CALL;
}

KEEP void reads_clock(void)
{
    struct timespec now;
    for (long i = rounds / 32 + 1; i; i--)
        clock_gettime(CLOCK_MONOTONIC, &now);
}

/* Taking its frame's address makes it keep a frame pointer. */
KEEP void runs_generated_code(void)
{
    char *page = mmap(NULL, 4096, 7, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(page, without_rules, without_rules_end - (char *)without_rules);
    __builtin___clear_cache(page, page + 64);
    ((void (*)(void (*)(void)))page)(spin);
    without_rules(spin);
    USE(__builtin_frame_address(0));
}

KEEP void *thread(void *unused)
{
    spin();
    return unused;
}

KEEP _Noreturn void finish(void)
{
    spin();
    exit(0);
}

KEEP void ends_with_call(void)
{
    finish();
}

int main(int count, char **arguments)
{
    pthread_t other;
    rounds = atol(arguments[1]);
    outer();
    with_alloca(100 * count);
    realigned(50 * count, 2, 3, 4, 5, 6, 7);
    recurse(5);
    tail_caller();
    interrupted();
    library_entry(spin);
    reads_clock();
    runs_generated_code();
    if (pthread_create(&other, NULL, thread, NULL) == 0)
        pthread_join(other, NULL);
    ends_with_call();
}
