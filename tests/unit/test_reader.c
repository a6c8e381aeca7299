/* Files give the same bytes whatever the kernel refuses, and a slow disk is kept full. This program
 * has its own pread, to stand for other file systems. */
#include "contract/checked.h"
#include "load/io.h"
#include "load/pool.h"

#include <errno.h>
#include <fcntl.h>
#include <seccomp.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cmocka.h>

enum {
    DATA_BYTES = 20 << 20,
    EXTENTS = 300,
    FULL_QUEUE = 32
};

static uint8_t data[DATA_BYTES];
static char path[] = "/var/tmp/warmset-test-XXXXXX";
static enum {
    SOUND,
    SHORT_READS,
    NO_DIRECT_READS,
    SLOW,
    BAD_SECTOR
} disk;
static atomic_uint waiting, most_waiting;

/* Answers once the queue is full, or a second has passed. */
static void wait_for_company(void)
{
    unsigned count = ++waiting;
    for (unsigned most = most_waiting; most < count;)
        atomic_compare_exchange_weak(&most_waiting, &most, count);
    for (int ms = 0; ms < 1000 && most_waiting < FULL_QUEUE; ms++)
        usleep(1000);
    waiting--;
}

ssize_t pread(int fd, void *buf, size_t nbytes, off_t offset)
{
    bool direct = fcntl(fd, F_GETFL) & O_DIRECT;
    if ((disk == NO_DIRECT_READS && direct) || (disk == BAD_SECTOR && offset >= DATA_BYTES / 2)) {
        errno = disk == BAD_SECTOR ? EIO : EINVAL;
        return -1;
    }
    if (disk == SLOW)
        wait_for_company();
    ssize_t got = syscall(SYS_pread64, fd, buf, nbytes, offset);
    if (disk != SHORT_READS || got <= 5001)
        return got;
    memset((uint8_t *)buf + 5001, 0, (size_t)got - 5001);
    return 5001;
}

struct outcome {
    struct ws_run run;
    unsigned cores;
    uint64_t count;
    const char *io;
    int (*filter)(scmp_filter_ctx filter);
    bool filtered;
    atomic_uint matched;
    int rc;
    struct ws_error err;
};

static struct ws_extent locate(void *context, uint64_t position)
{
    const struct outcome *outcome = context;
    uint64_t start = position * position * DATA_BYTES / outcome->count / outcome->count;
    uint64_t end = (position + 1) * (position + 1) * DATA_BYTES / outcome->count / outcome->count;
    return (struct ws_extent){path, start, position % 50 == 7 ? 0 : end - start};
}

static int compare(void *context, uint64_t position, struct ws_stream *stream, struct ws_error *err)
{
    struct outcome *outcome = context;
    struct ws_extent extent = locate(outcome, position);
    bool left_unread = position % 9 == 8;
    bool same = true;
    while (!left_unread) {
        int rc = ws_stream_peek(stream, 3, err);
        if (rc)
            return rc;
        if (!ws_stream_available(stream))
            break;
        const uint8_t *expected = data + extent.offset + ws_stream_offset(stream);
        same &= memcmp(stream->next, expected, ws_stream_available(stream)) == 0;
        stream->next = stream->end;
    }
    outcome->matched += same && (left_unread || stream->end_offset == extent.bytes);
    return 0;
}

/* A filter binds only this thread and those that it starts. */
static void *read_filtered(void *context)
{
    static const struct ws_job_hooks hooks;
    struct outcome *outcome = context;
    if (outcome->filter) {
        scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
        outcome->filtered = outcome->filter(filter) == 0 && seccomp_load(filter) == 0;
        seccomp_release(filter);
    }
    ws_run_init(&outcome->run);
    outcome->run.hooks = &hooks;
    outcome->run.cores = outcome->cores;
    struct ws_work work = {outcome->count, locate, compare, outcome, 40};
    outcome->rc = ws_pool_read(&outcome->run, &work, &outcome->err);
    return NULL;
}

static void run_pool(struct outcome *outcome)
{
    outcome->cores = outcome->cores ? outcome->cores : 2;
    outcome->count = outcome->count ? outcome->count : EXTENTS;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    assert_int_equal(fsync(fd) | posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED) | close(fd), 0);
    setenv("WARMSET_IO", outcome->io, 1);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, read_filtered, outcome), 0);
    pthread_join(thread, NULL);
    disk = SOUND;
    if (outcome->filter && !outcome->filtered)
        skip(); /* seccomp is itself refused here */
}

static void read_all(struct outcome *outcome)
{
    run_pool(outcome);
    assert_int_equal(outcome->rc, 0);
    assert_int_equal(outcome->matched, outcome->count);
    assert_int_equal(outcome->run.done_bytes, outcome->run.total_bytes);
}

static void test_io_uring_is_used_where_it_works_on_few_cores_and_on_many(void **state)
{
    (void)state;
    struct ws_io *io = ws_io_open_uring(8);
    if (!io)
        skip(); /* io_uring is refused here */
    else
        io->close(io);
    const unsigned cores[] = {1, 3, 240};
    for (size_t i = 0; i < WS_COUNT_OF(cores); i++) {
        struct outcome outcome = {.io = "uring", .cores = cores[i]};
        read_all(&outcome);
        assert_false(outcome.run.used_pread);
    }
}

static int deny_setup(scmp_filter_ctx filter)
{
    return seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(io_uring_setup), 0);
}

static int deny_entering(scmp_filter_ctx filter)
{
    return seccomp_rule_add(filter, SCMP_ACT_ERRNO(EPERM), SCMP_SYS(io_uring_enter), 0);
}

static int deny_batches(scmp_filter_ctx filter)
{
    return seccomp_rule_add(filter, SCMP_ACT_ERRNO(EAGAIN), SCMP_SYS(io_uring_enter), 1,
                            SCMP_A1_64(SCMP_CMP_GT, 1));
}

static void test_pread_takes_over_wherever_io_uring_is_refused(void **state)
{
    (void)state;
    int (*filters[])(scmp_filter_ctx) = {deny_setup, deny_entering, deny_batches};
    for (size_t i = 0; i < WS_COUNT_OF(filters); i++) {
        struct outcome outcome = {.io = "uring", .filter = filters[i]};
        read_all(&outcome);
        assert_true(outcome.run.used_pread);
    }
}

static int deny_direct_opens(scmp_filter_ctx filter)
{
    return seccomp_rule_add(filter, SCMP_ACT_ERRNO(EINVAL), SCMP_SYS(openat), 1,
                            SCMP_A2_64(SCMP_CMP_MASKED_EQ, O_DIRECT, O_DIRECT));
}

static void test_the_page_cache_serves_where_direct_opens_or_reads_are_refused(void **state)
{
    (void)state;
    struct outcome at_read = {.io = "pread"};
    disk = NO_DIRECT_READS;
    read_all(&at_read);
    assert_true(at_read.run.used_page_cache);
    struct outcome at_open = {.io = "pread", .filter = deny_direct_opens};
    read_all(&at_open);
    assert_true(at_open.run.used_page_cache);
}

static void test_short_reads_are_completed(void **state)
{
    (void)state;
    disk = SHORT_READS;
    read_all(&(struct outcome){.io = "pread"});
}

static void test_a_slow_disk_is_kept_full_by_one_file_or_by_many(void **state)
{
    (void)state;
    for (uint64_t count = 1; count <= EXTENTS; count *= EXTENTS) {
        disk = SLOW;
        most_waiting = 0;
        read_all(&(struct outcome){.io = "pread", .count = count});
        assert_true(most_waiting >= FULL_QUEUE);
    }
}

static void test_a_failed_read_is_reported_with_its_offset(void **state)
{
    (void)state;
    struct outcome outcome = {.io = "pread", .count = 1};
    disk = BAD_SECTOR;
    run_pool(&outcome);
    assert_int_equal(outcome.rc, WS_SYSTEM);
    assert_string_equal(outcome.err.message, "cannot read at offset 10485760: Input/output error");
}

static int write_file(void **state)
{
    (void)state;
    for (uint32_t i = 0; i < DATA_BYTES; i++)
        data[i] = (uint8_t)(i % 251 + (i >> 12));
    int fd = mkstemp(path);
    return fd < 0 || write(fd, data, DATA_BYTES) != DATA_BYTES || close(fd);
}

static int remove_file(void **state)
{
    (void)state;
    return unlink(path);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_io_uring_is_used_where_it_works_on_few_cores_and_on_many),
        cmocka_unit_test(test_pread_takes_over_wherever_io_uring_is_refused),
        cmocka_unit_test(test_the_page_cache_serves_where_direct_opens_or_reads_are_refused),
        cmocka_unit_test(test_short_reads_are_completed),
        cmocka_unit_test(test_a_slow_disk_is_kept_full_by_one_file_or_by_many),
        cmocka_unit_test(test_a_failed_read_is_reported_with_its_offset),
    };
    return cmocka_run_group_tests(tests, write_file, remove_file);
}
