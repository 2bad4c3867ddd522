/* A JVMTI agent that writes ./jit-PID.dump, and beside it `lives`: a line of `TIME START SIZE NAME`
 * when a method is compiled, and one with size 0 when its code is freed. */
#include <jvmti.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static FILE *dump, *lives;

static uint64_t now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}

static void compiled(jvmtiEnv *env, jmethodID method, jint size, const void *code, jint count,
                     const jvmtiAddrLocationMap *map, const void *info)
{
    static uint64_t index;
    char *name;
    if ((*env)->GetMethodName(env, method, &name, NULL, NULL))
        return;
    struct {
        uint32_t kind, length;
        uint64_t time;
        uint32_t pid, tid;
        uint64_t mapped_at, start, size, index;
    } load = {0, sizeof load + strlen(name) + 1 + size, now(), getpid(), getpid(),
              (uintptr_t)code, (uintptr_t)code, size, index++};
    fwrite(&load, sizeof load, 1, dump);
    fwrite(name, strlen(name) + 1, 1, dump);
    fwrite(code, size, 1, dump);
    fprintf(lives, "%lu %lu %d %s\n", load.time, load.start, size, name);
}

static void freed(jvmtiEnv *env, jmethodID method, const void *code)
{
    fprintf(lives, "%lu %lu 0 -\n", now(), (uintptr_t)code);
}

JNIEXPORT jint Agent_OnLoad(JavaVM *vm, char *options, void *reserved)
{
    char path[32];
    snprintf(path, sizeof path, "jit-%d.dump", getpid());
    dump = fopen(path, "w");
    lives = fopen("lives", "w");
    uint32_t header[10] = {0x4A695444, 1, sizeof header, 0, 0, getpid()};
    fwrite(header, sizeof header, 1, dump);

    jvmtiEnv *env;
    jvmtiCapabilities wanted = {.can_generate_compiled_method_load_events = 1};
    jvmtiEventCallbacks callbacks = {.CompiledMethodLoad = compiled, .CompiledMethodUnload = freed};
    (*vm)->GetEnv(vm, (void **)&env, JVMTI_VERSION_1);
    (*env)->AddCapabilities(env, &wanted);
    (*env)->SetEventCallbacks(env, &callbacks, sizeof callbacks);
    (*env)->SetEventNotificationMode(env, JVMTI_ENABLE, JVMTI_EVENT_COMPILED_METHOD_LOAD, NULL);
    return (*env)->SetEventNotificationMode(env, JVMTI_ENABLE, JVMTI_EVENT_COMPILED_METHOD_UNLOAD,
                                            NULL);
}
