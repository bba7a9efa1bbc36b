#include "ir/support/cores.h"

#include <glib.h>
#include <limits.h>
#include <sched.h>
#include <stdbool.h>
#include <string.h>

// A file that cannot be read has no pieces.
static char **read_pieces(const char *folder, const char *name, const char *separator) {
    g_autofree char *path = g_build_filename(folder, name, NULL), *text = NULL;
    return g_strsplit(g_file_get_contents(path, &text, NULL, NULL) ? text : "", separator, -1);
}

static int64_t read_number(const char *folder, const char *name, guint position) {
    g_auto(GStrv) words = read_pieces(folder, name, " ");
    return position < g_strv_length(words) ? g_ascii_strtoll(words[position], NULL, 10) : 0;
}

// No limit is written as "max" in version 2, and as -1 in version 1.
static int group_quota(const char *group, bool version_2) {
    int64_t quota = read_number(group, version_2 ? "cpu.max" : "cpu.cfs_quota_us", 0);
    int64_t period = version_2 ? read_number(group, "cpu.max", 1) : read_number(group, "cpu.cfs_period_us", 0);
    return quota > 0 && period > 0 ? (int)MIN((quota - 1) / period + 1, INT_MAX) : INT_MAX;
}

static bool lists_cpu(const char *controllers) {
    g_auto(GStrv) names = g_strsplit(controllers, ",", -1);
    return g_strv_contains((const char *const *)names, "cpu");
}

// A membership is "ID:CONTROLLERS:PATH", with no controllers in version 2.
static char *own_group(char **memberships, bool version_2) {
    for (char **line = memberships; *line; line++) {
        g_auto(GStrv) fields = g_strsplit(*line, ":", 3);
        if (g_strv_length(fields) == 3 && (version_2 ? !*fields[1] : lists_cpu(fields[1])))
            return g_strdup(fields[2]);
    }
    return NULL;
}

// A container's mount shows only the groups from `root` down. If the path lies elsewhere, the mount's own group counts.
static const char *path_below(const char *root, const char *path) {
    size_t length = g_str_equal(root, "/") ? 0 : strlen(root);
    return strncmp(path, root, length) == 0 && path[length] == '/' && !g_str_has_prefix(path, "/../") ? path + length
                                                                                                      : "";
}

// A mount is "ID PARENT DEVICE ROOT POINT OPTIONS... - TYPE SOURCE CONTROLLERS", with octal escapes in the paths.
static int mount_quota(const char *mount, char **memberships) {
    const char *tail = strstr(mount, " - cgroup");
    if (!tail)
        return INT_MAX;
    g_auto(GStrv) place = g_strsplit(mount, " ", -1), system = g_strsplit(tail + strlen(" - "), " ", -1);
    if (g_strv_length(place) < 5 || g_strv_length(system) < 3)
        return INT_MAX;
    bool version_2 = g_str_equal(system[0], "cgroup2");
    g_autofree char *path = version_2 || lists_cpu(system[2]) ? own_group(memberships, version_2) : NULL;
    if (!path)
        return INT_MAX;
    g_autofree char *root = g_strcompress(place[3]), *point = g_strcompress(place[4]);
    g_autofree char *group = g_strconcat(point, path_below(root, path), NULL);
    int cores = group_quota(group, version_2);
    for (char *slash; (slash = strrchr(group + strlen(point), '/'));) {
        *slash = '\0';
        int above = group_quota(group, version_2);
        cores = MIN(cores, above);
    }
    return cores;
}

int quota_cores(const char *process) {
    g_auto(GStrv) memberships = read_pieces(process, "cgroup", "\n"), mounts = read_pieces(process, "mountinfo", "\n");
    int cores = INT_MAX;
    for (char **mount = mounts; *mount; mount++) {
        int quota = mount_quota(*mount, memberships);
        cores = MIN(cores, quota);
    }
    return cores;
}

int allowed_cores(void) {
    cpu_set_t mask;
    return sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : (int)g_get_num_processors();
}

int usable_cores(void) {
    int cores = allowed_cores(), quota = quota_cores("/proc/self");
    return MIN(cores, quota);
}
