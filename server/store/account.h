/* What one table has taken from the budget, and how much of that it uses. Bytes that fall out of
 * use are kept for the next charge, so most charges never reach the budget. Any thread may charge
 * and credit. */
#pragma once
#include "store/budget.h"

#include <pthread.h>
#include <stdatomic.h>

struct ws_account {
    struct ws_budget budget;
    pthread_mutex_t lock; /* held to change `taken_bytes` */
    _Atomic uint64_t taken_bytes;
    _Atomic uint64_t used_bytes;
};

void ws_account_open(struct ws_account *account, const struct ws_budget *budget);

/* Gives back all but `kept_bytes`. */
void ws_account_close(struct ws_account *account, uint64_t kept_bytes);

/* Makes sure that `bytes` more can be charged without asking the budget. */
WS_MUST_CHECK int ws_account_expect(struct ws_account *account, uint64_t bytes,
                                    struct ws_error *err);

WS_MUST_CHECK int ws_account_charge(struct ws_account *account, uint64_t bytes,
                                    struct ws_error *err);
void ws_account_credit(struct ws_account *account, uint64_t bytes);

/* For an allocation that the system, not the budget, refused. */
#define ws_fail_memory(err)                                                                        \
    ws_fail(err, WS_NO_MEMORY,                                                                     \
            "the server could not allocate memory. Drop a dataset, or load fewer columns.")
