#include "store/account.h"

#include "contract/checked.h"

#define TAKE_UNIT_BYTES (64 * WS_KIB)

/* Beyond any budget, and low enough that sums of charges cannot wrap. */
#define ABSURD_BYTES ((uint64_t)1 << 56)

void ws_account_open(struct ws_account *account, const struct ws_budget *budget)
{
    *account = (struct ws_account){.budget = *budget};
    pthread_mutex_init(&account->lock, NULL);
}

void ws_account_close(struct ws_account *account, uint64_t kept_bytes)
{
    if (account->taken_bytes > kept_bytes)
        account->budget.give_back(account->budget.context, account->taken_bytes - kept_bytes);
    pthread_mutex_destroy(&account->lock);
}

static int cover(struct ws_account *account, uint64_t total_bytes, struct ws_error *err)
{
    if (total_bytes <= account->taken_bytes)
        return 0;
    int rc = 0;
    pthread_mutex_lock(&account->lock);
    if (total_bytes > account->taken_bytes) {
        uint64_t bytes = ws_round_up(total_bytes - account->taken_bytes, TAKE_UNIT_BYTES);
        rc = account->budget.take(account->budget.context, bytes, err);
        if (!rc)
            account->taken_bytes += bytes;
    }
    pthread_mutex_unlock(&account->lock);
    return rc;
}

int ws_account_expect(struct ws_account *account, uint64_t bytes, struct ws_error *err)
{
    return cover(account, account->used_bytes + ws_min(bytes, ABSURD_BYTES), err);
}

int ws_account_charge(struct ws_account *account, uint64_t bytes, struct ws_error *err)
{
    bytes = ws_min(bytes, ABSURD_BYTES);
    int rc = cover(account, atomic_fetch_add(&account->used_bytes, bytes) + bytes, err);
    if (rc)
        account->used_bytes -= bytes;
    return rc;
}

void ws_account_credit(struct ws_account *account, uint64_t bytes)
{
    account->used_bytes -= bytes;
}
