#include "daemon/restart.h"

#include "catalog/journal.h"
#include "contract/checked.h"
#include "contract/text.h"
#include "daemon/load.h"
#include "daemon/log.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    TRIAL_TIMEOUT_MS = 20000
};

static const char *const settings[] = {"WARMSET_MEMORY", "WARMSET_IO"};

struct trial {
    struct ws_server *server;
    struct ws_peer *peer;
    json_t *environment;
    char program[PATH_MAX];
    struct ws_error error;
};

static const char *setting_in(const json_t *environment, const char *name)
{
    return json_string_value(json_object_get(environment, name));
}

/* Gives 0 or an errno. */
static int spawn_version(char *program, int output_fd, pid_t *pid)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    char *arguments[] = {program, "--version", NULL};
    int cause = posix_spawn_file_actions_adddup2(&actions, output_fd, STDOUT_FILENO);
    if (!cause)
        cause = posix_spawn(pid, program, &actions, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    return cause;
}

/* After exec there is no way back, so a missing library or a wrong file must show now. */
static void try_program(void *context)
{
    struct trial *trial = context;
    int ends[2];
    if (pipe2(ends, O_CLOEXEC)) {
        ws_error_set_errno(&trial->error, errno, "cannot make a pipe");
        return;
    }
    pid_t pid = 0;
    int cause = spawn_version(trial->program, ends[1], &pid);
    close(ends[1]);
    if (cause) {
        ws_error_set_errno(&trial->error, cause, "cannot run %s", trial->program);
    } else {
        static const char expected[] = "warmsetd ";
        char text[sizeof expected] = "";
        struct pollfd output = {.fd = ends[0], .events = POLLIN};
        if (poll(&output, 1, TRIAL_TIMEOUT_MS) <= 0 || read(ends[0], text, sizeof text - 1) < 0 ||
            strcmp(text, expected) != 0)
            ws_error_set(&trial->error, WS_SERVER, "%s does not run as a warmsetd", trial->program);
        kill(pid, SIGKILL);
        waitpid(pid, NULL, 0);
    }
    close(ends[0]);
}

static void refuse(struct ws_peer *peer, struct ws_error *err)
{
    ws_error_prepend(err, "the server carries on as it was");
    ws_log("no restart; %s", err->message);
    if (peer)
        ws_peer_fail(peer, err);
}

static void conclude(void *context)
{
    struct trial *trial = context;
    struct ws_server *server = trial->server;
    if (trial->peer)
        trial->peer->in_task = false;
    if (!trial->error.code && server->loads)
        ws_error_set(&trial->error, WS_INVALID,
                     "\"%s\" is still loading, and a restart would lose it. Wait for it, or end "
                     "it with Ctrl-C, or with warmset drop if it is detached.",
                     server->loads->ticket.wish.name);
    if (trial->error.code) {
        refuse(trial->peer, &trial->error);
    } else {
        memcpy(server->program, trial->program, sizeof server->program);
        json_decref(server->environment);
        server->environment = json_incref(trial->environment);
        ws_server_leave(server, WS_RESTARTING);
        if (trial->peer)
            ws_peer_reply(trial->peer, json_pack("{si}", "pid", getpid()), -1);
    }
    json_decref(trial->environment);
    free(trial);
}

static int prepare(struct trial *trial, const json_t *request, struct ws_error *err)
{
    const json_t *given = json_object_get(request, "program");
    char *program = ws_json_to_bytes(given);
    int length = snprintf(trial->program, sizeof trial->program, "%s",
                          program ? program : trial->server->program);
    bool lost = json_is_string(given) && !program;
    free(program);
    if (lost || length >= PATH_MAX || trial->program[0] != '/')
        return ws_fail(err, WS_INVALID, "the program to run must be given by its absolute path");
    struct ws_budget_setting unused;
    return ws_budget_parse(setting_in(trial->environment, "WARMSET_MEMORY"), &unused, err);
}

void ws_restart_begin(struct ws_server *server, struct ws_peer *peer, json_t *request)
{
    struct trial *trial = malloc(sizeof *trial);
    if (!trial) {
        refuse(peer, &(struct ws_error){WS_NO_MEMORY, "it has no memory left"});
        return;
    }
    *trial = (struct trial){.server = server,
                            .peer = peer,
                            .environment = json_incref(json_object_get(request, "environment"))};
    if (peer)
        peer->in_task = true;
    if (prepare(trial, request, &trial->error) ||
        ws_tasks_start(&server->tasks, try_program, conclude, trial, &trial->error))
        conclude(trial);
}

static void set_inherited(const struct ws_server *server, bool inherited)
{
    int flags = inherited ? 0 : FD_CLOEXEC;
    fcntl(server->listener.lock_fd, F_SETFD, flags);
    fcntl(server->listener.fd, F_SETFD, flags);
    for (const struct ws_entry *entry = server->catalog.entries; entry; entry = entry->next)
        fcntl(entry->fd, F_SETFD, flags);
}

/* Returns only on failure. */
static int replace_program(struct ws_server *server, struct ws_error *err)
{
    for (size_t i = 0; i < WS_COUNT_OF(settings); i++) {
        const char *value = setting_in(server->environment, settings[i]);
        if (value)
            setenv(settings[i], value, 1);
    }
    char descriptors[32];
    snprintf(descriptors, sizeof descriptors, "%d,%d", server->listener.lock_fd,
             server->listener.fd);
    char *arguments[] = {server->program,
                         "--socket",
                         server->listener.path,
                         "--resume",
                         descriptors,
                         server->detached ? "--daemon" : NULL,
                         NULL};
    ws_log("restarting as %s", server->program);
    ws_log_close();
    set_inherited(server, true);
    execv(server->program, arguments);
    int cause = errno;
    set_inherited(server, false);
    int rc = ws_log_open(server->detached ? server->listener.path : NULL, err);
    return rc ? rc : ws_fail_errno(err, cause, "cannot run %s", server->program);
}

void ws_restart_exec(struct ws_server *server)
{
    /* Without the journal the new program would drop everything. */
    struct ws_error err;
    char *text = ws_journal_text(&server->catalog);
    int rc = server->journaling ? ws_fail(&err, WS_SYSTEM, "the journal's disk has stalled")
                                : ws_journal_write(server->listener.path, text, &err);
    free(text);
    if (!rc)
        replace_program(server, &err);
    refuse(NULL, &err);
    for (struct ws_peer *peer = server->peers; peer; peer = peer->next) {
        if (peer->heard && !peer->busy) {
            ws_peer_fail(peer, &err);
            peer->gone = true;
        }
    }
}

int ws_restart_resume(struct ws_listener *listener, const char *descriptors, struct ws_error *err)
{
    char *rest;
    listener->lock_fd = (int)strtol(descriptors, &rest, 10);
    listener->fd = *rest == ',' ? (int)strtol(rest + 1, NULL, 10) : -1;
    if (fcntl(listener->lock_fd, F_SETFD, FD_CLOEXEC) || fcntl(listener->fd, F_SETFD, FD_CLOEXEC))
        return ws_fail(err, WS_INVALID,
                       "--resume is for the server's own use; run: warmset restart");
    return 0;
}
