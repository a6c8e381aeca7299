#include "contract/socket_path.h"

#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define WAY_OUT "Set WARMSET_SOCKET to a short path in a folder of your own."

static int make_absolute(const char *path, char *out, struct ws_error *err)
{
    char cwd[PATH_MAX] = "";
    bool relative = path[0] != '/';
    if (relative && !getcwd(cwd, sizeof cwd))
        return ws_fail_errno(err, errno, "%s: cannot find the current folder", path);
    int length = snprintf(out, WS_SOCKET_PATH_BYTES, "%s%s%s", cwd, relative ? "/" : "", path);
    if (length >= WS_SOCKET_PATH_BYTES)
        return ws_fail(err, WS_INVALID,
                       "%s: a socket's full path has at most %d bytes, not %d. " WAY_OUT, path,
                       WS_SOCKET_PATH_BYTES - 1, length);
    return 0;
}

static int refuse_owner(const char *path, const struct stat *status, struct ws_error *err)
{
    return ws_fail(err, WS_DENIED, "%s belongs to user %u, and you are user %u. " WAY_OUT, path,
                   status->st_uid, geteuid());
}

static int check_folder(const char *folder, struct ws_error *err)
{
    struct stat status;
    if (lstat(folder, &status) &&
        ((mkdir(folder, 0700) && errno != EEXIST) || lstat(folder, &status))) {
        ws_error_set_errno(err, errno, "%s: cannot make the socket's folder", folder);
        ws_error_append(err, ". " WAY_OUT);
        return ws_error_code(err);
    }
    if (S_ISLNK(status.st_mode)) {
        /* Whoever owns a link can point it elsewhere later. */
        if (status.st_uid != geteuid() && status.st_uid != 0)
            return refuse_owner(folder, &status, err);
        if (stat(folder, &status))
            return ws_fail_errno(err, errno, "%s: cannot follow the link", folder);
    }
    if (!S_ISDIR(status.st_mode))
        return ws_fail(err, WS_INVALID, "%s is not a folder. " WAY_OUT, folder);
    bool like_tmp = status.st_uid == 0 && (status.st_mode & S_ISVTX);
    return status.st_uid == geteuid() || like_tmp ? 0 : refuse_owner(folder, &status, err);
}

static int check_socket(const char *path, struct ws_error *err)
{
    struct stat status;
    if (lstat(path, &status))
        return errno == ENOENT ? 0 : ws_fail_errno(err, errno, "%s", path);
    if (status.st_uid != geteuid())
        return refuse_owner(path, &status, err);
    if (!S_ISSOCK(status.st_mode))
        return ws_fail(err, WS_INVALID, "%s exists and is not a socket. " WAY_OUT, path);
    return 0;
}

int ws_socket_path(const char *chosen, char out[WS_SOCKET_PATH_BYTES], struct ws_error *err)
{
    char fallback[WS_SOCKET_PATH_BYTES];
    if (!chosen || !*chosen)
        chosen = getenv("WARMSET_SOCKET");
    if (!chosen || !*chosen) {
        snprintf(fallback, sizeof fallback, "/tmp/warmset-%u/socket", geteuid());
        chosen = fallback;
    }
    int rc = make_absolute(chosen, out, err);
    if (rc)
        return rc;
    char folder[WS_SOCKET_PATH_BYTES];
    int folder_bytes = (int)(strrchr(out, '/') - out);
    while (folder_bytes && out[folder_bytes - 1] == '/')
        folder_bytes--;
    snprintf(folder, sizeof folder, "%.*s", folder_bytes ? folder_bytes : 1, out);
    rc = check_folder(folder, err);
    return rc ? rc : check_socket(out, err);
}
