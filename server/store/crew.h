/* The threads that make a table's pages and copy its values. They start when there is work, and
 * threads that wait for the work share in it. The first failure is kept, and ends all work. */
#pragma once
#include "contract/error.h"

struct ws_crew;

/* The first member of the caller's own struct. */
struct ws_chore {
    /* Runs once for each slice, on several threads at once. */
    int (*run)(struct ws_chore *chore, uint64_t slice, struct ws_error *err);
    /* Runs last, even if slices were left out after a failure. */
    void (*end)(struct ws_chore *chore);
    uint64_t slices; /* at least 1 */

    /* Under the crew's lock. */
    uint64_t started;
    uint64_t ended;
    struct ws_chore *next;
};

WS_MUST_CHECK int ws_crew_new(unsigned threads, struct ws_crew **out, struct ws_error *err);

/* Ends the chores that are left without running them, and joins the threads. */
void ws_crew_free(struct ws_crew *crew);

unsigned ws_crew_size(const struct ws_crew *crew);

/* Takes the chore, and wakes up to `helpers` threads for it. With none, it waits for the next call
 * of ws_crew_help or ws_crew_wait. */
void ws_crew_add(struct ws_crew *crew, struct ws_chore *chore, uint64_t helpers);

/* Works until every slice has been started. Gives the kept failure, if any. */
WS_MUST_CHECK int ws_crew_help(struct ws_crew *crew, struct ws_error *err);

/* The same, until every slice has ended. */
WS_MUST_CHECK int ws_crew_wait(struct ws_crew *crew, struct ws_error *err);

void ws_crew_fail(struct ws_crew *crew, const struct ws_error *err);
WS_MUST_CHECK int ws_crew_check(struct ws_crew *crew, struct ws_error *err);
