/* Any bytes from a peer: messages that are objects, and then an error once it has hung up. */
#include "contract/message.h"
#include "fuzz/rig.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

static int receive_all(struct ws_channel *channel)
{
    for (;;) {
        struct ws_error err;
        struct ws_message message = {.fd = -1};
        int rc = ws_channel_receive(channel, &message, &err);
        if (rc || !message.body)
            return rc;
        if (!json_is_object(message.body) || message.fd != -1)
            abort();
        ws_message_clear(&message);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int ends[2];
    struct ws_error err;
    struct ws_channel *channel;
    if (!size)
        return 0;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) != 0 ||
        ws_channel_open(ends[0], &channel, &err))
        abort();
    size_t step = (size_t)data[0] + 1;
    int rc = 0;
    for (size_t at = 1; !rc && at < size; at += step) {
        if (write(ends[1], data + at, step < size - at ? step : size - at) < 0)
            abort();
        rc = receive_all(channel);
    }
    close(ends[1]);
    if (!rc && !receive_all(channel))
        abort();
    ws_channel_close(channel);
    return 0;
}
