#include "catalog/machine.h"

#include "contract/checked.h"

#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum {
    TEXT_BYTES = 8192
};

struct cgroup_files {
    const char *marker; /* in /proc/self/cgroup, before the group's path */
    const char *mount;
    const char *limits[2];
    const char *usage;
    const char *caches[3]; /* keys of memory.stat that the kernel can reclaim */
};

static const struct cgroup_files cgroup_versions[] = {
    {"0::",
     "/sys/fs/cgroup",
     {"memory.max", "memory.high"},
     "memory.current",
     {"active_file ", "inactive_file ", "slab_reclaimable "}},
    {":memory:",
     "/sys/fs/cgroup/memory",
     {"memory.limit_in_bytes"},
     "memory.usage_in_bytes",
     {"total_active_file ", "total_inactive_file "}},
};

/* A file that cannot be read is empty. */
static const char *read_text(const char *folder, const char *name, char text[TEXT_BYTES])
{
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s/%s", folder, name);
    int fd = length < PATH_MAX ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    ssize_t got = fd < 0 ? 0 : read(fd, text, TEXT_BYTES - 1);
    text[got > 0 ? got : 0] = '\0';
    if (fd >= 0)
        close(fd);
    return text;
}

/* The number on the line that starts with `key`. */
static uint64_t number_at(const char *text, const char *key, uint64_t otherwise)
{
    size_t key_bytes = strlen(key);
    while (strncmp(text, key, key_bytes) != 0) {
        text = strchr(text, '\n');
        if (!text++)
            return otherwise;
    }
    char *end;
    uint64_t value = strtoull(text + key_bytes, &end, 10);
    if (end == text + key_bytes)
        return otherwise;
    return strncmp(end, " kB", 3) == 0 ? value * WS_KIB : value;
}

static uint64_t less(uint64_t a, uint64_t b)
{
    return a - ws_min(a, b);
}

static void apply_group(struct ws_machine *machine, const struct cgroup_files *files,
                        const char *folder, uint64_t ram_bytes)
{
    char text[TEXT_BYTES];
    uint64_t limit = UINT64_MAX;
    for (size_t i = 0; i < WS_COUNT_OF(files->limits) && files->limits[i]; i++)
        limit = ws_min(limit, number_at(read_text(folder, files->limits[i], text), "", limit));
    if (limit >= ram_bytes)
        return;
    uint64_t used = number_at(read_text(folder, files->usage, text), "", 0);
    if (!*read_text(folder, "memory.stat", text))
        used = 0; /* it may all be page cache */
    for (size_t i = 0; i < WS_COUNT_OF(files->caches) && files->caches[i]; i++)
        used = less(used, number_at(text, files->caches[i], 0));
    machine->total_bytes = ws_min(machine->total_bytes, limit);
    machine->available_bytes = ws_min(machine->available_bytes, less(limit, used));
}

/* Walks up to the mount, which in a container is the container's own group whatever the path. */
static void apply_groups(struct ws_machine *machine, const struct cgroup_files *files,
                         const char *root, const char *groups, uint64_t ram_bytes)
{
    const char *group = strstr(groups, files->marker);
    group = group ? group + strlen(files->marker) : "";
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s%s%.*s", root, files->mount, (int)strcspn(group, "\n"),
             group);
    size_t mount_bytes = strlen(root) + strlen(files->mount);
    for (;;) {
        apply_group(machine, files, folder, ram_bytes);
        char *slash = strrchr(folder, '/');
        if (!slash || slash < folder + mount_bytes)
            return;
        *slash = '\0';
    }
}

struct ws_machine ws_machine_measure(const char *root)
{
    char text[TEXT_BYTES];
    uint64_t ram_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    ram_bytes = number_at(read_text(root, "proc/meminfo", text), "MemTotal:", ram_bytes);
    struct ws_machine machine = {ram_bytes, number_at(text, "MemAvailable:", ram_bytes), 0};
    read_text(root, "proc/self/cgroup", text);
    for (size_t i = 0; i < WS_COUNT_OF(cgroup_versions); i++)
        apply_groups(&machine, &cgroup_versions[i], root, text, ram_bytes);
    machine.resident_bytes = number_at(read_text(root, "proc/self/status", text), "VmRSS:", 0);
    return machine;
}

/* K, M, G and T are powers of 1,024, as for Docker and systemd. "GB" is as sizes are printed. */
static double unit_bytes(const char *unit)
{
    static const char letters[] = "KMGT";
    if (!*unit || strcasecmp(unit, "B") == 0)
        return 1;
    const char *letter = strchr(letters, toupper((unsigned char)*unit));
    bool decimal = strcasecmp(unit + 1, "B") == 0;
    if (!letter || (unit[1] && !decimal && strcasecmp(unit + 1, "iB") != 0))
        return 0;
    double bytes = 1;
    for (const char *at = letters; at <= letter; at++)
        bytes *= decimal ? 1000 : 1024;
    return bytes;
}

int ws_budget_parse(const char *text, struct ws_budget_setting *out, struct ws_error *err)
{
    *out = (struct ws_budget_setting){0};
    if (!text || !*text)
        return 0;
    char *unit;
    double number = strtod(text, &unit);
    unit += strspn(unit, " ");
    double bytes = number * unit_bytes(unit);
    if (strcmp(unit, "%") == 0 && number > 0 && number <= 100)
        out->fraction = number / 100;
    else if (bytes >= (double)WS_MIB && bytes < 0x1p62)
        out->bytes = (uint64_t)bytes;
    else
        return ws_fail(err, WS_INVALID,
                       "WARMSET_MEMORY is \"%.64s\". Give a size of at least 1M, such as 300G, or "
                       "a share of the memory, such as 80%%.",
                       text);
    return 0;
}

/* What is left to trainers, unless the user has chosen a budget. */
static uint64_t headroom_bytes(const struct ws_machine *machine, struct ws_budget_setting setting)
{
    return setting.bytes || setting.fraction > 0 ? 0
                                                 : ws_min(machine->total_bytes / 10, 32 * WS_GIB);
}

uint64_t ws_machine_ceiling(const struct ws_machine *machine, struct ws_budget_setting setting)
{
    if (setting.bytes)
        return ws_min(setting.bytes, machine->total_bytes);
    if (setting.fraction > 0)
        return (uint64_t)((double)machine->total_bytes * setting.fraction);
    return machine->total_bytes - headroom_bytes(machine, setting);
}

uint64_t ws_machine_budget(const struct ws_machine *machine, struct ws_budget_setting setting,
                           uint64_t held_bytes)
{
    /* Half, since trainers that already run have taken their part of the headroom. */
    uint64_t now =
        less(held_bytes + machine->available_bytes, headroom_bytes(machine, setting) / 2);
    return ws_min(ws_machine_ceiling(machine, setting), now);
}
