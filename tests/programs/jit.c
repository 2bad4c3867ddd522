/* A tiny x86-64 JIT. It runs one page as `first` and then, for twice as long, as `second`.
 * Its arguments choose: map or dump (with tsc: falsely flagged), memfd, thread, cover, once. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static const unsigned char loop[] = {0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3}; /* dec, jnz, ret */
static const char *options;
static unsigned char *code;
static FILE *out;

static int has(const char *option)
{
    return strstr(options, option) != NULL;
}

static void announce(const char *name)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    struct {
        uint32_t id, size;
        uint64_t time;
        uint32_t pid, tid;
        uint64_t vma, address, code_size, index;
    } load = {0, sizeof load + strlen(name) + 1 + sizeof loop, now.tv_sec * 1000000000 + now.tv_nsec,
              getpid(), getpid(), (uintptr_t)code, (uintptr_t)code, sizeof loop, strlen(name)};
    if (has("dump")) {
        fwrite(&load, sizeof load, 1, out);
        fwrite(name, strlen(name) + 1, 1, out);
        fwrite(loop, sizeof loop, 1, out);
    } else if (has("map")) {
        fprintf(out, "%p %zx %s\n", (void *)code, sizeof loop, name);
    }
    fflush(out);
}

static void *run(void *unused)
{
    announce("first");
    if (has("cover"))
        mprotect(code, 16384, PROT_READ | PROT_EXEC);
    ((void (*)(long))code)(200000000);
    if (!has("once")) {
        announce("second");
        ((void (*)(long))code)(400000000);
    }
    return unused;
}

int main(int count, char **arguments)
{
    char path[64];
    options = count > 1 ? arguments[1] : "";
    snprintf(path, sizeof path, has("dump") ? "jit-%d.dump" : has("map") ? "perf-%d.map" : "%d.log", getpid());
    out = fopen(path, "w+");
    if (has("dump")) {
        uint32_t header[10] = {0x4A695444, 1, sizeof header, 62, 0, getpid(), 0, 0, has("tsc")};
        fwrite(header, sizeof header, 1, out);
        mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(out), 0);
    }
    if (has("memfd")) {
        int memory = memfd_create("doublemapper", 0);
        if (write(memory, loop, sizeof loop) < 0)
            return 1;
        code = mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_SHARED, memory, 0);
    } else {
        code = mmap(NULL, 16384, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        memcpy(code, loop, sizeof loop);
    }
    printf("%p\n", (void *)code);
    pthread_t thread;
    if (has("thread"))
        return pthread_create(&thread, NULL, run, NULL) || pthread_join(thread, NULL);
    return run(NULL) != NULL;
}
