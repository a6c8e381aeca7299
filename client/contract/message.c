#include "contract/message.h"

#include "contract/checked.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    FIRST_BUFFER_BYTES = 4096,
    DESCRIPTOR_ROOM = 8
};

struct outgoing {
    struct outgoing *next;
    char *data; /* the frame and the body */
    size_t bytes, capacity, sent;
    int fd; /* our own copy, until it is sent */
};

struct ws_channel {
    int fd;
    struct outgoing *first, *last;
    size_t queued_bytes;

    /* The message that is coming in. Nothing past its end is read, so the socket stays readable
     * for as long as messages wait, and a descriptor cannot be taken for another message's. */
    struct ws_frame frame;
    size_t frame_read;
    char *body;
    size_t body_read, body_capacity;
    int passed_fd;
    bool lost_fd;
};

union control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(DESCRIPTOR_ROOM * sizeof(int))];
};

static void close_fd(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

static int no_memory(struct ws_error *err)
{
    return ws_fail(err, WS_NO_MEMORY, "no memory left for a message");
}

static int peer_gone(struct ws_error *err)
{
    return ws_fail(err, WS_SERVER, "the other side closed the connection");
}

void ws_message_clear(struct ws_message *message)
{
    json_decref(message->body);
    message->body = NULL;
    close_fd(&message->fd);
}

int ws_channel_open(int socket_fd, struct ws_channel **out, struct ws_error *err)
{
    struct ws_channel *channel = malloc(sizeof *channel);
    if (!channel) {
        close(socket_fd);
        return no_memory(err);
    }
    *channel = (struct ws_channel){.fd = socket_fd, .passed_fd = -1};
    *out = channel;
    return 0;
}

static void free_outgoing(struct outgoing *message)
{
    close_fd(&message->fd);
    free(message->data);
    free(message);
}

static void drop_first(struct ws_channel *channel)
{
    struct outgoing *first = channel->first;
    channel->first = first->next;
    free_outgoing(first);
}

void ws_channel_close(struct ws_channel *channel)
{
    if (!channel)
        return;
    while (channel->first)
        drop_first(channel);
    close_fd(&channel->passed_fd);
    close_fd(&channel->fd);
    free(channel->body);
    free(channel);
}

int ws_channel_fd(const struct ws_channel *channel)
{
    return channel->fd;
}

size_t ws_channel_queued_bytes(const struct ws_channel *channel)
{
    return channel->queued_bytes;
}

static int append(const char *data, size_t bytes, void *context)
{
    struct outgoing *message = context;
    if (message->bytes + bytes > message->capacity) {
        size_t capacity = ws_max(FIRST_BUFFER_BYTES, 2 * (message->bytes + bytes));
        char *grown = message->data ? realloc(message->data, capacity) : NULL;
        if (!grown) {
            /* jansson overlooks a failure while it writes a key, so the failure must last. */
            free(message->data);
            message->data = NULL;
            message->capacity = 0;
            return -1;
        }
        message->data = grown;
        message->capacity = capacity;
    }
    memcpy(message->data + message->bytes, data, bytes);
    message->bytes += bytes;
    return 0;
}

static int refuse_size(size_t bytes, struct ws_error *err)
{
    return ws_fail(err, WS_LIMIT,
                   "a message of %zu bytes is past the limit of %d. Name a folder or a glob "
                   "instead of listing every file.",
                   bytes, WS_MAX_MESSAGE_BYTES);
}

static int encode(struct outgoing *message, const json_t *body, int fd, struct ws_error *err)
{
    struct ws_frame frame = {.version = WS_PROTOCOL_VERSION};
    message->data = malloc(FIRST_BUFFER_BYTES);
    message->capacity = FIRST_BUFFER_BYTES;
    message->bytes = sizeof frame;
    if (!message->data || !body || json_dump_callback(body, append, message, JSON_COMPACT) ||
        !message->data)
        return no_memory(err);
    size_t body_bytes = message->bytes - sizeof frame;
    if (body_bytes > WS_MAX_MESSAGE_BYTES)
        return refuse_size(body_bytes, err);
    memcpy(frame.magic, WS_MESSAGE_MAGIC, sizeof frame.magic);
    frame.body_bytes = (uint32_t)body_bytes;
    memcpy(message->data, &frame, sizeof frame);
    if (fd < 0)
        return 0;
    message->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return message->fd < 0 ? ws_fail_errno(err, errno, "cannot pass a descriptor") : 0;
}

int ws_channel_send(struct ws_channel *channel, const json_t *body, int fd, struct ws_error *err)
{
    struct outgoing *message = malloc(sizeof *message);
    if (!message)
        return no_memory(err);
    *message = (struct outgoing){.fd = -1};
    int rc = encode(message, body, fd, err);
    if (rc) {
        free_outgoing(message);
        return rc;
    }
    *(channel->first ? &channel->last->next : &channel->first) = message;
    channel->last = message;
    channel->queued_bytes += message->bytes;
    return ws_channel_flush(channel, err);
}

static ssize_t send_some(int socket_fd, const struct outgoing *message)
{
    union control control = {.bytes = {0}};
    struct iovec part = {message->data + message->sent, message->bytes - message->sent};
    struct msghdr header = {.msg_iov = &part, .msg_iovlen = 1};
    if (message->fd >= 0) {
        header.msg_control = &control;
        header.msg_controllen = CMSG_SPACE(sizeof(int));
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        control.header.cmsg_len = CMSG_LEN(sizeof(int));
        memcpy(control.bytes + CMSG_LEN(0), &message->fd, sizeof(int));
    }
    return TEMP_FAILURE_RETRY(sendmsg(socket_fd, &header, MSG_NOSIGNAL));
}

/* A full or empty socket is no failure. */
static int transfer_failed(struct ws_error *err)
{
    if (errno == EAGAIN)
        return 0;
    if (errno == EPIPE || errno == ECONNRESET)
        return peer_gone(err);
    return ws_fail_errno(err, errno, "cannot pass a message");
}

int ws_channel_flush(struct ws_channel *channel, struct ws_error *err)
{
    while (channel->first) {
        struct outgoing *message = channel->first;
        ssize_t sent = send_some(channel->fd, message);
        if (sent < 0)
            return transfer_failed(err);
        close_fd(&message->fd);
        message->sent += (size_t)sent;
        channel->queued_bytes -= (size_t)sent;
        if (message->sent == message->bytes)
            drop_first(channel);
    }
    return 0;
}

static void take_descriptors(struct ws_channel *channel, struct msghdr *header)
{
    for (struct cmsghdr *part = CMSG_FIRSTHDR(header); part; part = CMSG_NXTHDR(header, part)) {
        if (part->cmsg_level != SOL_SOCKET || part->cmsg_type != SCM_RIGHTS)
            continue;
        for (size_t i = 0; CMSG_LEN((i + 1) * sizeof(int)) <= part->cmsg_len; i++) {
            int fd;
            memcpy(&fd, CMSG_DATA(part) + i * sizeof fd, sizeof fd);
            if (channel->passed_fd < 0 && !channel->frame_read)
                channel->passed_fd = fd;
            else
                close(fd);
        }
    }
    if ((header->msg_flags & MSG_CTRUNC) && channel->passed_fd < 0 && !channel->frame_read)
        channel->lost_fd = true;
}

/* Reads until `*have` is `bytes` or the socket runs dry. */
static int fill(struct ws_channel *channel, void *buffer, size_t *have, size_t bytes,
                struct ws_error *err)
{
    while (*have < bytes) {
        union control control;
        struct iovec part = {(char *)buffer + *have, bytes - *have};
        struct msghdr header = {.msg_iov = &part,
                                .msg_iovlen = 1,
                                .msg_control = &control,
                                .msg_controllen = sizeof control};
        ssize_t got = TEMP_FAILURE_RETRY(recvmsg(channel->fd, &header, MSG_CMSG_CLOEXEC));
        if (got < 0)
            return transfer_failed(err);
        if (got == 0)
            return peer_gone(err);
        take_descriptors(channel, &header);
        *have += (size_t)got;
    }
    return 0;
}

static int check_frame(const struct ws_frame *frame, struct ws_error *err)
{
    if (memcmp(frame->magic, WS_MESSAGE_MAGIC, sizeof frame->magic) != 0)
        return ws_fail(err, WS_SERVER, "the other side of the socket is not warmset");
    if (frame->version != WS_PROTOCOL_VERSION)
        return ws_fail(err, WS_SERVER,
                       "warmset " WS_VERSION " speaks protocol %d, but the other side speaks %u. "
                       "Install one version everywhere, then send warmsetd SIGUSR2, which moves it "
                       "to that version with its datasets.",
                       WS_PROTOCOL_VERSION, frame->version);
    return frame->body_bytes > WS_MAX_MESSAGE_BYTES ? refuse_size(frame->body_bytes, err) : 0;
}

/* The buffer grows with what has come, so that a frame alone cannot claim memory. */
static int fill_body(struct ws_channel *channel, struct ws_error *err)
{
    while (channel->body_read < channel->frame.body_bytes) {
        if (channel->body_read == channel->body_capacity) {
            size_t capacity = ws_min(ws_max(FIRST_BUFFER_BYTES, 2 * channel->body_capacity),
                                     channel->frame.body_bytes);
            char *grown = realloc(channel->body, capacity);
            if (!grown)
                return no_memory(err);
            channel->body = grown;
            channel->body_capacity = capacity;
        }
        int rc = fill(channel, channel->body, &channel->body_read, channel->body_capacity, err);
        if (rc || channel->body_read < channel->body_capacity)
            return rc;
    }
    return 0;
}

static int parse(struct ws_channel *channel, struct ws_message *out, struct ws_error *err)
{
    if (channel->lost_fd)
        return ws_fail(err, WS_LIMIT,
                       "a descriptor was lost, as too many files are open. Raise `ulimit -n`.");
    json_error_t problem;
    errno = 0;
    json_t *body = json_loadb(channel->body ? channel->body : "", channel->body_read,
                              JSON_ALLOW_NUL, &problem);
    /* jansson reports most failed allocations as syntax errors. */
    if (errno == ENOMEM && !body)
        return no_memory(err);
    if (!json_is_object(body)) {
        ws_error_set(err, WS_INVALID, "a message is not a JSON object: %s",
                     body ? "it is a list" : problem.text);
        json_decref(body);
        return WS_INVALID;
    }
    *out = (struct ws_message){.body = body, .fd = channel->passed_fd};
    channel->passed_fd = -1;
    return 0;
}

int ws_channel_receive(struct ws_channel *channel, struct ws_message *out, struct ws_error *err)
{
    *out = (struct ws_message){.fd = -1};
    int rc = fill(channel, &channel->frame, &channel->frame_read, sizeof channel->frame, err);
    if (rc || channel->frame_read < sizeof channel->frame)
        return rc;
    rc = check_frame(&channel->frame, err);
    if (!rc)
        rc = fill_body(channel, err);
    if (rc || channel->body_read < channel->frame.body_bytes)
        return rc;
    rc = parse(channel, out, err);
    free(channel->body);
    channel->body = NULL;
    channel->frame_read = channel->body_read = channel->body_capacity = 0;
    channel->lost_fd = false;
    close_fd(&channel->passed_fd);
    return rc;
}
