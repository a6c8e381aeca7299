/* What this process may use of the machine. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum {
    WS_WAITING_THREADS = 32 /* the queue depth that network disks want */
};

/* The CPUs in the affinity mask, capped by the cgroup's quota. At least 1. */
unsigned ws_host_cores(void);

/* Runs `work` here and on up to `threads` - 1 more threads, and joins them. */
void ws_host_together(unsigned threads, void *(*work)(void *context), void *context);

/* Whether to run the kernels in *_avx2.c files (AVX2, FMA, F16C). WARMSET_SIMD=off says no. */
bool ws_host_has_avx2(void);

/* A monotonic clock. */
uint64_t ws_now_ns(void);
