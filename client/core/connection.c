#include "core/connection.h"

#include "contract/host.h"
#include "contract/socket_path.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    PATIENCE_SECONDS = 60,
    PAUSE_MS = 2,
    TRIES_PER_START = 100
};

struct attempt {
    char path[WS_SOCKET_PATH_BYTES];
    bool (*interrupted)(void);
    uint64_t deadline_ns;
    struct ws_error *err;
};

static int keep_waiting(const struct attempt *attempt)
{
    if (attempt->interrupted && attempt->interrupted())
        return ws_fail(attempt->err, WS_CANCELLED, "interrupted while waiting for the server");
    if (ws_now_ns() > attempt->deadline_ns)
        return ws_fail(attempt->err, WS_SERVER,
                       "%s: no server answered in %d s. See %s.log, or set WARMSET_SOCKET to "
                       "another path.",
                       attempt->path, PATIENCE_SECONDS, attempt->path);
    return 0;
}

static int check_peer(int fd, const char *path, struct ws_error *err)
{
    struct ucred peer;
    socklen_t bytes = sizeof peer;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &bytes) || fcntl(fd, F_SETFL, 0))
        return ws_fail_errno(err, errno, "%s: cannot check the server", path);
    if (peer.uid != geteuid())
        return ws_fail(err, WS_DENIED,
                       "%s: the server belongs to user %u, and you are user %u. Set "
                       "WARMSET_SOCKET to a path in a folder of your own.",
                       path, peer.uid, geteuid());
    return 0;
}

/* Leaves `*out` at -1 if nobody listens, or, setting `*busy`, if the server's queue is full. */
static int knock(const char *path, int *out, bool *busy, struct ws_error *err)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    memcpy(address.sun_path, path, strlen(path));
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return ws_fail_errno(err, errno, "cannot make a socket");
    int rc = 0;
    if (connect(fd, (const struct sockaddr *)&address, sizeof address) == 0) {
        rc = check_peer(fd, path, err);
        if (!rc) {
            *out = fd;
            return 0;
        }
    } else if (errno == EAGAIN || errno == EINTR) {
        *busy = true;
    } else if (errno != ENOENT && errno != ECONNREFUSED) {
        rc = ws_fail_errno(err, errno, "%s: cannot connect", path);
    }
    close(fd);
    return rc;
}

void ws_connection_program(const char *program, char out[PATH_MAX])
{
    static const char name[] = "warmsetd";
    const char *chosen = getenv("WARMSET_SERVER");
    if (!chosen || !*chosen)
        chosen = program;
    if (!chosen) {
        ssize_t bytes = readlink("/proc/self/exe", out, PATH_MAX - sizeof name);
        char *slash = bytes > 0 ? memrchr(out, '/', (size_t)bytes) : NULL;
        if (slash) {
            memcpy(slash + 1, name, sizeof name);
            if (access(out, X_OK) == 0)
                return;
        }
    }
    snprintf(out, PATH_MAX, "%s", chosen ? chosen : name);
}

/* Returns an errno. The server outlives us, so it gets none of our files or signal settings. */
static int spawn(char *const *argv, int stderr_fd, pid_t *pid)
{
    posix_spawn_file_actions_t files;
    posix_spawnattr_t settings;
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawn_file_actions_init(&files);
    posix_spawnattr_init(&settings);
    posix_spawnattr_setsigmask(&settings, &none);
    posix_spawnattr_setsigdefault(&settings, &all);
    posix_spawnattr_setflags(&settings,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
    bool ready = !posix_spawn_file_actions_adddup2(&files, stderr_fd, STDERR_FILENO) &&
                 !posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDWR, 0) &&
                 !posix_spawn_file_actions_adddup2(&files, STDIN_FILENO, STDOUT_FILENO) &&
                 !posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
    int errnum = ready ? posix_spawnp(pid, argv[0], &files, &settings, argv, environ) : ENOMEM;
    posix_spawnattr_destroy(&settings);
    posix_spawn_file_actions_destroy(&files);
    return errnum;
}

/* Watches the process, not the end of the pipe, which a fork in another thread could hold open. */
static int await_start(const struct attempt *attempt, const char *program, pid_t pid, int said_fd)
{
    char said[1024];
    size_t used = 0;
    int status = 0;
    pid_t ended = 0;
    struct pollfd watch = {.fd = said_fd, .events = POLLIN};
    while (!ended) {
        int rc = keep_waiting(attempt);
        if (rc) {
            kill(pid, SIGKILL);
            waitpid(pid, NULL, 0);
            return rc;
        }
        ended = waitpid(pid, &status, WNOHANG);
        if (poll(&watch, 1, ended ? 0 : PAUSE_MS) > 0) {
            ssize_t got = read(said_fd, said + used, sizeof said - used);
            used += got > 0 ? (size_t)got : 0;
            watch.fd = got > 0 ? said_fd : -1;
        }
    }
    /* A program that ignores SIGCHLD gets no status, so the words must tell. */
    if (ended < 0 ? !used : status == 0)
        return 0;
    while (used && said[used - 1] == '\n')
        used--;
    if (used)
        return ws_fail(attempt->err, WS_SERVER, "the server did not start: %.*s", (int)used, said);
    return ws_fail(attempt->err, WS_SERVER,
                   "the server did not start: %s ended with %s %d. See %s.log.", program,
                   WIFSIGNALED(status) ? "signal" : "status",
                   WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status), attempt->path);
}

static int start_server(struct attempt *attempt, const char *preferred)
{
    char program[PATH_MAX];
    ws_connection_program(preferred, program);
    int ends[2];
    if (pipe2(ends, O_CLOEXEC))
        return ws_fail_errno(attempt->err, errno, "cannot start the server");
    char *argv[] = {program, "--socket", attempt->path, "--daemon", NULL};
    pid_t pid = 0;
    int errnum = spawn(argv, ends[1], &pid);
    close(ends[1]);
    int rc = errnum ? ws_fail(attempt->err, WS_SERVER,
                              "cannot run %s: %s. Install warmset again, or set WARMSET_SERVER to "
                              "the path of warmsetd.",
                              program, strerror(errnum))
                    : await_start(attempt, program, pid, ends[0]);
    close(ends[0]);
    return rc;
}

int ws_connection_open_until(const char *socket_path, bool start, const char *program,
                             bool (*interrupted)(void), int *out, struct ws_error *err)
{
    struct attempt attempt = {.interrupted = interrupted,
                              .deadline_ns = ws_now_ns() + PATIENCE_SECONDS * UINT64_C(1000000000),
                              .err = err};
    *out = -1;
    int rc = ws_socket_path(socket_path, attempt.path, err);
    for (unsigned tries = 0; !rc; tries++) {
        bool busy = false;
        rc = knock(attempt.path, out, &busy, err);
        if (rc || *out >= 0 || (!start && !busy))
            break;
        /* The server that held the lock may have been on its way out, so start one again. */
        if (!busy && tries % TRIES_PER_START == 0)
            rc = start_server(&attempt, program);
        else
            poll(NULL, 0, PAUSE_MS);
        if (!rc)
            rc = keep_waiting(&attempt);
    }
    return rc;
}

int ws_connection_open(const char *socket_path, bool start, const char *program, int *out,
                       struct ws_error *err)
{
    return ws_connection_open_until(socket_path, start, program, NULL, out, err);
}

bool ws_connection_has_journal(const char *socket_path)
{
    char path[WS_SOCKET_PATH_BYTES], journal[WS_SOCKET_PATH_BYTES + sizeof ".journal"];
    struct ws_error ignored;
    struct stat status;
    if (ws_socket_path(socket_path, path, &ignored))
        return false;
    snprintf(journal, sizeof journal, "%s.journal", path);
    return stat(journal, &status) == 0 && status.st_size > 0;
}
