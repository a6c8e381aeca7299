#include "daemon/log.h"

#include "contract/text.h"

#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
    LINE_BYTES = 4096,
    PENDING_BYTES = 64 << 10
};

static struct {
    const char *socket_path;
    pthread_t thread;
    pthread_mutex_t mutex; /* for all below */
    pthread_cond_t changed;
    bool open;
    size_t bytes;
    char pending[PENDING_BYTES];
} state = {.mutex = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};

/* Also starts a new file if the old one was deleted. */
static void redirect(size_t coming_bytes)
{
    char path[PATH_MAX], old[PATH_MAX];
    snprintf(path, sizeof path, "%s.log", state.socket_path);
    snprintf(old, sizeof old, "%s.log.old", state.socket_path);
    struct stat file, current;
    if (stat(path, &file) == 0) {
        if ((size_t)file.st_size + coming_bytes > WS_MAX_LOG_BYTES)
            (void)rename(path, old);
        else if (fstat(STDERR_FILENO, &current) == 0 && current.st_ino == file.st_ino &&
                 current.st_dev == file.st_dev)
            return;
    }
    int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (fd < 0)
        fd = open("/dev/null", O_WRONLY | O_CLOEXEC);
    if (fd >= 0) {
        dup2(fd, STDERR_FILENO);
        close(fd);
    }
}

static void *write_pending(void *unused)
{
    static char text[PENDING_BYTES];
    for (;;) {
        pthread_mutex_lock(&state.mutex);
        while (state.open && !state.bytes)
            pthread_cond_wait(&state.changed, &state.mutex);
        size_t bytes = state.bytes;
        memcpy(text, state.pending, bytes);
        state.bytes = 0;
        pthread_mutex_unlock(&state.mutex);
        if (!bytes)
            return unused;
        if (state.socket_path)
            redirect(bytes);
        (void)!write(STDERR_FILENO, text, bytes);
    }
}

int ws_log_open(const char *socket_path, struct ws_error *err)
{
    state.socket_path = socket_path;
    state.open = true;
    if (socket_path)
        redirect(0);
    int cause = pthread_create(&state.thread, NULL, write_pending, NULL);
    if (!cause)
        return 0;
    state.open = false;
    return ws_fail_errno(err, cause, "cannot start a thread");
}

void ws_log_close(void)
{
    pthread_mutex_lock(&state.mutex);
    bool was_open = state.open;
    state.open = false;
    pthread_cond_signal(&state.changed);
    pthread_mutex_unlock(&state.mutex);
    if (was_open)
        pthread_join(state.thread, NULL);
}

void ws_log(const char *format, ...)
{
    char raw[LINE_BYTES], safe[LINE_BYTES], stamp[32];
    va_list args;
    va_start(args, format);
    vsnprintf(raw, sizeof raw, format, args);
    va_end(args);
    ws_escape(raw, strlen(raw), safe, sizeof safe);
    time_t now = time(NULL);
    struct tm parts;
    strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&now, &parts));

    pthread_mutex_lock(&state.mutex);
    size_t room = PENDING_BYTES - state.bytes;
    int length = snprintf(state.pending + state.bytes, room, "%s %s\n", stamp, safe);
    if (length > 0 && (size_t)length < room) /* behind a stalled disk, lines are lost */
        state.bytes += (size_t)length;
    pthread_cond_signal(&state.changed);
    pthread_mutex_unlock(&state.mutex);
}
