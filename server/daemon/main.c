/* warmsetd: the command line, and the server's life from start to exit. */
#include "contract/text.h"
#include "daemon/detach.h"
#include "daemon/log.h"
#include "daemon/restart.h"
#include "daemon/server.h"

#include <fcntl.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char help[] =
    "Usage: warmsetd [--socket PATH] [--daemon]\n"
    "\n"
    "Holds datasets in memory for all of one user's processes. Clients start it by themselves;\n"
    "run it by hand to watch its log, or under a service manager.\n"
    "\n"
    "  --socket PATH  where to listen (default: $WARMSET_SOCKET, or /tmp/warmset-UID/socket)\n"
    "  --daemon       detach and log to PATH.log; exit 0 once a server listens\n"
    "  --memory ROOT  print as JSON the memory and budget that ROOT/proc and ROOT/sys give\n"
    "  --version      print the version\n"
    "  --help         print this\n"
    "\n"
    "WARMSET_MEMORY sets the budget (300G, 80%), and WARMSET_IO the reader (uring, pread).\n"
    "SIGTERM stops the server. SIGUSR2 restarts it and keeps every dataset.\n";

struct options {
    const char *socket_path;
    const char *resume;
    const char *memory_root;
    bool daemon;
};

static struct options parse_options(int argc, char **argv)
{
    static const struct option known[] = {{"socket", required_argument, NULL, 's'},
                                          {"resume", required_argument, NULL, 'r'},
                                          {"daemon", no_argument, NULL, 'd'},
                                          {"version", no_argument, NULL, 'v'},
                                          {"memory", required_argument, NULL, 'm'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
    struct options options = {0};
    int letter;
    opterr = 0; /* getopt would print the argument unescaped */
    while ((letter = getopt_long(argc, argv, "+h", known, NULL)) != -1 && letter != '?') {
        if (letter == 'h' || letter == 'v') {
            fputs(letter == 'h' ? help : "warmsetd " WS_VERSION "\n", stdout);
            exit(0);
        }
        if (letter == 's')
            options.socket_path = optarg;
        else if (letter == 'r')
            options.resume = optarg;
        else if (letter == 'm')
            options.memory_root = optarg;
        else
            options.daemon = true;
    }
    if (letter == '?' || optind < argc) {
        const char *wrong = argv[letter == '?' ? optind - 1 : optind];
        char safe[256];
        fprintf(stderr, "warmsetd: unknown or incomplete argument \"%s\". See warmsetd --help.\n",
                ws_escape(wrong, strlen(wrong), safe, sizeof safe));
        exit(2);
    }
    return options;
}

/* Otherwise the next file opened would become standard error. */
static void fill_standard_descriptors(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            exit(1);
}

static int print_memory(const char *root, struct ws_error *err)
{
    struct ws_budget_setting setting;
    int rc = ws_budget_parse(getenv("WARMSET_MEMORY"), &setting, err);
    if (rc)
        return rc;
    struct ws_machine machine = ws_machine_measure(root);
    printf("{\"total_bytes\": %" PRIu64 ", \"available_bytes\": %" PRIu64
           ", \"budget_bytes\": %" PRIu64 "}\n",
           machine.total_bytes, machine.available_bytes, ws_machine_budget(&machine, setting, 0));
    return 0;
}

static int configure(struct ws_server *server, const struct options *options, struct ws_error *err)
{
    struct ws_budget_setting setting;
    int rc = ws_budget_parse(getenv("WARMSET_MEMORY"), &setting, err);
    if (rc)
        return rc;
    ws_ledger_init(&server->catalog.ledger, setting);
    server->detached = options->daemon;
    /* Now, since the link no longer leads to the path once an upgrade has replaced the file. */
    if (readlink("/proc/self/exe", server->program, sizeof server->program - 1) < 0)
        return ws_fail(err, WS_SYSTEM, "the server needs /proc, which is not mounted");
    return ws_socket_path(options->socket_path, server->listener.path, err);
}

/* Succeeds without the lock if it detached and another server has the socket. */
static int start(struct ws_server *server, const struct options *options, int *report_fd,
                 struct ws_error *err)
{
    struct ws_listener *listener = &server->listener;
    int rc = configure(server, options, err);
    if (!rc && options->daemon && !options->resume)
        rc = ws_detach(report_fd, err);
    if (!rc)
        rc = options->resume ? ws_restart_resume(listener, options->resume, err)
                             : ws_listener_lock(listener, err);
    if (rc)
        return rc;
    if (listener->lock_fd < 0)
        return options->daemon
                   ? 0
                   : ws_fail(err, WS_SERVER, "a server already has %s. End it with: warmset stop",
                             listener->path);
    rc = ws_server_open(server, err);
    if (options->resume)
        ws_detach_close_inherited();
    return rc;
}

static void serve(struct ws_server *server)
{
    for (ws_server_run(server); server->fate == WS_RESTARTING; ws_server_run(server))
        ws_restart_exec(server);
    ws_log_close();
    if (server->tasks.running) {
        /* A thread that waits on a dead disk cannot be joined. */
        ws_listener_close(&server->listener);
        _exit(0);
    }
    ws_server_close(server);
}

int main(int argc, char **argv)
{
    static struct ws_server server = {.listener = {.lock_fd = -1, .fd = -1, .watch_fd = -1}};
    fill_standard_descriptors();
    struct options options = parse_options(argc, argv);
    struct ws_error err;
    int report_fd = -1;
    int rc = options.memory_root ? print_memory(options.memory_root, &err)
                                 : start(&server, &options, &report_fd, &err);
    char safe[2 * sizeof err.message];
    if (report_fd >= 0)
        ws_detach_report(report_fd, rc ? err.message : NULL);
    else if (rc)
        fprintf(stderr, "warmsetd: %s\n",
                ws_escape(err.message, strlen(err.message), safe, sizeof safe));
    if (!rc && server.listener.lock_fd >= 0)
        serve(&server);
    return rc ? 1 : 0;
}
