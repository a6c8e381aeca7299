#include "daemon/detach.h"

#include "contract/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

void ws_detach_close_inherited(void)
{
    DIR *descriptors = opendir("/proc/self/fd");
    if (!descriptors)
        return;
    for (const struct dirent *item; (item = readdir(descriptors));) {
        int fd = (int)strtol(item->d_name, NULL, 10);
        if (fd > STDERR_FILENO && fcntl(fd, F_GETFD) == 0)
            close(fd);
    }
    closedir(descriptors);
}

/* The report is one string with its NUL, and empty for success. */
static _Noreturn void await_report(int fd)
{
    char text[sizeof(struct ws_error)] = "", safe[2 * sizeof text];
    ssize_t got;
    while ((got = read(fd, text, sizeof text - 1)) < 0 && errno == EINTR)
        continue;
    if (got > 0 && !*text)
        _exit(0);
    fprintf(stderr, "warmsetd: %s\n",
            got > 0 ? ws_escape(text, strlen(text), safe, sizeof safe)
                    : "the server died as it started");
    _exit(1);
}

static void leave_session(void)
{
    setsid();
    for (int number = 1; number < NSIG; number++)
        signal(number, SIG_DFL);
    signal(SIGPIPE, SIG_IGN);
    umask(077);
    (void)!chdir("/");
    int nothing = open("/dev/null", O_RDWR);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        dup2(nothing, fd);
    ws_detach_close_inherited();
}

int ws_detach(int *report_fd, struct ws_error *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC))
        return ws_fail_errno(err, errno, "cannot make a pipe");
    pid_t child = fork();
    int cause = errno;
    close(ends[child == 0 ? 0 : 1]);
    if (child > 0)
        await_report(ends[0]);
    if (child < 0) {
        close(ends[0]);
        return ws_fail_errno(err, cause, "cannot fork");
    }
    leave_session();
    *report_fd = ends[1];
    return 0;
}

void ws_detach_report(int report_fd, const char *failure)
{
    const char *text = failure ? failure : "";
    (void)!write(report_fd, text, strlen(text) + 1);
    close(report_fd);
}
