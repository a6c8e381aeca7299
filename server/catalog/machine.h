/* How much memory this process's machine and cgroups have, and how much of it datasets may use. */
#pragma once
#include "contract/error.h"

struct ws_machine {
    uint64_t total_bytes;     /* the least of RAM and every enclosing cgroup's limit */
    uint64_t available_bytes; /* what could be had now, counting the page cache as free */
    uint64_t resident_bytes;  /* this process's own */
};

/* Reads /proc and /sys under `root`, which is "" for the real ones. */
struct ws_machine ws_machine_measure(const char *root);

/* WARMSET_MEMORY: a size or a share of the total. Both are zero if it is not set. */
struct ws_budget_setting {
    uint64_t bytes;
    double fraction;
};

/* Accepts NULL. */
WS_MUST_CHECK int ws_budget_parse(const char *text, struct ws_budget_setting *out,
                                  struct ws_error *err);

/* The most that datasets could ever hold. */
uint64_t ws_machine_ceiling(const struct ws_machine *machine, struct ws_budget_setting setting);

/* The most that they may hold now, given that `held_bytes` of them are in RAM already. */
uint64_t ws_machine_budget(const struct ws_machine *machine, struct ws_budget_setting setting,
                           uint64_t held_bytes);
