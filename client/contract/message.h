/* Messages between client and server. docs/protocol.md gives the frame and the conversations. */
#pragma once
#include "contract/error.h"

#include <jansson.h>
#include <stdbool.h>

#define WS_MESSAGE_MAGIC "wset"
enum {
    WS_PROTOCOL_VERSION = 1,
    WS_MAX_MESSAGE_BYTES = 128 << 20
};

struct ws_frame {
    char magic[4];
    uint32_t version;
    uint32_t body_bytes;
};
_Static_assert(sizeof(struct ws_frame) == 12, "the frame is fixed");

struct ws_message {
    json_t *body; /* always an object */
    int fd;       /* or -1 */
};

/* Frees the body, closes the descriptor, and leaves the message empty. */
void ws_message_clear(struct ws_message *message);

/* One end of a conversation, blocking or not as its socket is. Serves one thread at a time. */
struct ws_channel;

/* Takes `socket_fd`, also on failure. */
WS_MUST_CHECK int ws_channel_open(int socket_fd, struct ws_channel **out, struct ws_error *err);
void ws_channel_close(struct ws_channel *channel);
int ws_channel_fd(const struct ws_channel *channel);

/* Borrows `body` and `fd` (or -1). Queues what the socket will not take now. Raises no SIGPIPE. */
WS_MUST_CHECK int ws_channel_send(struct ws_channel *channel, const json_t *body, int fd,
                                  struct ws_error *err);
WS_MUST_CHECK int ws_channel_flush(struct ws_channel *channel, struct ws_error *err);
size_t ws_channel_queued_bytes(const struct ws_channel *channel);

/* Leaves `out->body` NULL if no whole message has come yet. A closed peer is WS_SERVER. */
WS_MUST_CHECK int ws_channel_receive(struct ws_channel *channel, struct ws_message *out,
                                     struct ws_error *err);
