#include "contract/message.h"

#include <fcntl.h>
#include <poll.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cmocka.h>

/* Two ends that never block, and a pipe whose write end is passed between them. */
static struct ws_channel *near, *far;
static int pipe_ends[2];
static struct ws_message message;
static struct ws_error err;

static int open_pair(void **state)
{
    (void)state;
    int ends[2];
    message = (struct ws_message){.fd = -1};
    return socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) ||
           ws_channel_open(ends[0], &near, &err) || ws_channel_open(ends[1], &far, &err) ||
           pipe2(pipe_ends, O_CLOEXEC | O_NONBLOCK);
}

/* Fails if any copy of the pipe's write end is still open. */
static int close_pair(void **state)
{
    (void)state;
    char byte;
    ws_message_clear(&message);
    ws_channel_close(near);
    ws_channel_close(far);
    close(pipe_ends[1]);
    ssize_t got = read(pipe_ends[0], &byte, 1);
    close(pipe_ends[0]);
    return got != 0;
}

static int receive(void)
{
    ws_message_clear(&message);
    return ws_channel_receive(far, &message, &err);
}

static int send_text(const char *text, int fd)
{
    json_t *body = json_pack("{ss}", "text", text);
    int rc = ws_channel_send(near, body, fd, &err);
    json_decref(body);
    return rc;
}

static const char *text_received(void)
{
    assert_non_null(message.body);
    return json_string_value(json_object_get(message.body, "text"));
}

static void send_raw(const void *data, size_t bytes, size_t descriptors)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(32 * sizeof(int))];
    } control = {.bytes = {0}};
    struct iovec part = {(void *)data, bytes};
    struct msghdr header = {.msg_iov = &part, .msg_iovlen = 1};
    if (descriptors) {
        header.msg_control = &control;
        header.msg_controllen = CMSG_SPACE(descriptors * sizeof(int));
        control.header.cmsg_len = CMSG_LEN(descriptors * sizeof(int));
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
    }
    for (size_t i = 0; i < descriptors; i++)
        memcpy(control.bytes + CMSG_LEN(i * sizeof(int)), &pipe_ends[1], sizeof(int));
    assert_int_equal(sendmsg(ws_channel_fd(near), &header, 0), bytes);
}

static void send_frame(uint32_t version, size_t body_bytes, size_t descriptors)
{
    struct ws_frame frame = {{'w', 's', 'e', 't'}, version, (uint32_t)body_bytes};
    send_raw(&frame, sizeof frame, descriptors);
}

static void test_a_descriptor_stays_with_its_message(void **state)
{
    (void)state;
    for (int i = 0; i < 3; i++)
        assert_int_equal(send_text("hello", i == 1 ? pipe_ends[1] : -1), 0);
    for (int i = 0; i < 3; i++) {
        struct pollfd waiting = {.fd = ws_channel_fd(far), .events = POLLIN};
        assert_int_equal(poll(&waiting, 1, 0), 1);
        assert_int_equal(receive(), 0);
        assert_string_equal(text_received(), "hello");
        assert_int_equal(fcntl(message.fd, F_GETFD), i == 1 ? FD_CLOEXEC : -1);
    }
}

static void test_a_message_may_come_a_byte_at_a_time(void **state)
{
    (void)state;
    struct {
        struct ws_frame frame;
        char body[12];
    } whole = {{{'w', 's', 'e', 't'}, WS_PROTOCOL_VERSION, 12}, {0}};
    memcpy(whole.body, "{\"text\":\"a\"}", sizeof whole.body);
    for (size_t i = 0; i < sizeof whole; i++) {
        assert_null(message.body);
        send_raw((char *)&whole + i, 1, i == 0);
        assert_int_equal(receive(), 0);
    }
    assert_string_equal(text_received(), "a");
    assert_true(message.fd >= 0);
}

static void test_what_the_socket_will_not_take_is_queued_in_order(void **state)
{
    (void)state;
    size_t bytes = 1 << 20;
    char *large = calloc(bytes + 1, 1);
    memset(large, 'x', bytes);
    int borrowed = fcntl(pipe_ends[1], F_DUPFD_CLOEXEC, 0);
    assert_int_equal(send_text(large, -1), 0);
    assert_int_equal(send_text("after", borrowed), 0);
    close(borrowed);
    assert_true(ws_channel_queued_bytes(near) > 0);
    for (int i = 0; i < 2; i++) {
        do {
            assert_int_equal(ws_channel_flush(near, &err), 0);
            assert_int_equal(receive(), 0);
        } while (!message.body);
        assert_string_equal(text_received(), i ? "after" : large);
        assert_int_equal(message.fd >= 0, i);
    }
    assert_int_equal(ws_channel_queued_bytes(near), 0);

    /* Closing must let go of a descriptor that was never sent. */
    assert_int_equal(send_text(large, -1), 0);
    assert_int_equal(send_text("never", pipe_ends[1]), 0);
    free(large);
}

static void test_surplus_descriptors_are_closed(void **state)
{
    (void)state;
    send_frame(WS_PROTOCOL_VERSION, 2, 32);
    send_raw("{}", 2, 3);
    assert_int_equal(receive(), 0);
    assert_true(message.fd >= 0);
    send_frame(WS_PROTOCOL_VERSION, 2, 0);
    send_raw("{}", 2, 1);
    assert_int_equal(receive(), 0);
    assert_non_null(message.body);
    assert_int_equal(message.fd, -1);
}

static void test_an_oversize_message_is_refused_from_its_frame(void **state)
{
    (void)state;
    send_frame(WS_PROTOCOL_VERSION, (size_t)WS_MAX_MESSAGE_BYTES + 1, 1);
    assert_int_equal(receive(), WS_LIMIT);
    assert_non_null(strstr(err.message, "134217728"));
}

static void test_another_protocol_is_named(void **state)
{
    (void)state;
    send_frame(77, 2, 0);
    assert_int_equal(receive(), WS_SERVER);
    assert_non_null(strstr(err.message, "speaks 77"));
}

static void test_a_stranger_is_refused(void **state)
{
    (void)state;
    send_raw("GET / HTTP/1.1\r\n", 16, 0);
    assert_int_equal(receive(), WS_SERVER);
    assert_non_null(strstr(err.message, "not warmset"));
}

static void test_a_body_must_be_an_object(void **state)
{
    (void)state;
    for (const char **body = (const char *[]){"", "[]", "{", "{}x", NULL}; *body; body++) {
        send_frame(WS_PROTOCOL_VERSION, strlen(*body), 1);
        send_raw(*body, strlen(*body), 0);
        assert_int_equal(receive(), WS_INVALID);
        assert_null(message.body);
    }
}

static void test_a_peer_may_die_halfway(void **state)
{
    (void)state;
    assert_int_equal(send_text("last", -1), 0);
    send_frame(WS_PROTOCOL_VERSION, 100, 1);
    ws_channel_close(near);
    near = NULL;
    assert_int_equal(receive(), 0);
    assert_string_equal(text_received(), "last");
    assert_int_equal(receive(), WS_SERVER);
}

static void test_sending_to_a_dead_peer_raises_no_signal(void **state)
{
    (void)state;
    ws_channel_close(far);
    far = NULL;
    assert_int_equal(send_text("anyone?", pipe_ends[1]), WS_SERVER);
}

#define PAIR_TEST(test) cmocka_unit_test_setup_teardown(test, open_pair, close_pair)

int main(void)
{
    const struct CMUnitTest tests[] = {
        PAIR_TEST(test_a_descriptor_stays_with_its_message),
        PAIR_TEST(test_a_message_may_come_a_byte_at_a_time),
        PAIR_TEST(test_what_the_socket_will_not_take_is_queued_in_order),
        PAIR_TEST(test_surplus_descriptors_are_closed),
        PAIR_TEST(test_an_oversize_message_is_refused_from_its_frame),
        PAIR_TEST(test_another_protocol_is_named),
        PAIR_TEST(test_a_stranger_is_refused),
        PAIR_TEST(test_a_body_must_be_an_object),
        PAIR_TEST(test_a_peer_may_die_halfway),
        PAIR_TEST(test_sending_to_a_dead_peer_raises_no_signal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
