#include "contract/host.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* Reads up to two numbers. Leaves 0 where there is none, as for cgroup v2's "max". */
static void read_numbers(const char *path, long long *first, long long *second)
{
    char line[64];
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    if (fgets(line, sizeof line, file)) {
        char *rest;
        *first = strtoll(line, &rest, 10);
        if (second)
            *second = strtoll(rest, NULL, 10);
    }
    fclose(file);
}

/* A container sees its own cgroup at the root. */
static long long quota_cores(void)
{
    long long quota = 0, period = 0;
    read_numbers("/sys/fs/cgroup/cpu.max", &quota, &period);
    if (quota <= 0) {
        read_numbers("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", &quota, NULL);
        if (quota > 0)
            read_numbers("/sys/fs/cgroup/cpu/cpu.cfs_period_us", &period, NULL);
    }
    return quota > 0 && period > 0 ? (quota + period - 1) / period : 0;
}

unsigned ws_host_cores(void)
{
    cpu_set_t set;
    long long cores = sched_getaffinity(0, sizeof set, &set) == 0 ? CPU_COUNT(&set)
                                                                  : sysconf(_SC_NPROCESSORS_ONLN);
    long long quota = quota_cores();
    if (quota && quota < cores)
        cores = quota;
    return cores > 0 ? (unsigned)cores : 1;
}

void ws_host_together(unsigned threads, void *(*work)(void *context), void *context)
{
    pthread_t *others = calloc(threads, sizeof *others);
    unsigned started = 0;
    /* Fewer threads only take longer. */
    while (others && started + 1 < threads &&
           !pthread_create(&others[started], NULL, work, context))
        started++;
    work(context);
    while (started)
        pthread_join(others[--started], NULL);
    free(others);
}

bool ws_host_has_avx2(void)
{
    const char *choice = getenv("WARMSET_SIMD");
    if (choice && strcmp(choice, "off") == 0)
        return false;
#ifdef __x86_64__
    /* Every CPU with these two also has F16C, which older compilers cannot ask about. */
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
    return false;
#endif
}

uint64_t ws_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}
