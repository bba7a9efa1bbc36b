// CPU quotas, on control groups that are made of plain files.
#include "ir/support/cores.h"
#include "tests/support/sessions.h"

static void put(const char *name, const char *text) {
    scratch_file(name, text, strlen(text));
}

// In `mounts`, @ stands for the scratch folder.
static int quota_with(const char *memberships, const char *mounts) {
    put("self/cgroup", memberships);
    g_autoptr(GString) text = g_string_new("27 1 8:1 / / rw - ext4 /dev/sda1 rw\n");
    g_string_replace(g_string_append(text, mounts), "@", scratch_path("sys"), 0);
    put("self/mountinfo", text->str);
    return quota_cores(scratch_path("self"));
}

static const char unified[] = "30 27 0:26 / @ rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n";

TEST(a_quota_is_rounded_up_to_whole_cores) {
    const struct {
        const char *limit;
        int cores;
    } cases[] = {{"200000 100000\n", 2}, {"250000 100000\n", 3}, {"1000 100000\n", 1}, {"max 100000\n", INT_MAX},
                 {"5 0\n", INT_MAX},     {"5\n", INT_MAX},       {"", INT_MAX}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        put("sys/cpu.max", cases[i].limit);
        ck_assert_int_eq(quota_with("0::/\n", unified), cases[i].cores);
    }
}

TEST(the_tightest_ancestor_counts) {
    put("sys/pods/cpu.max", "800000 100000\n");
    put("sys/pods/a:b/cpu.max", "150000 50000\n");
    put("sys/pods/a:b/main/cpu.max", "max 100000\n");
    put("sys/pods/other/cpu.max", "100000 100000\n");
    ck_assert_int_eq(quota_with("0::/pods/a:b/main\n", unified), 3);
    ck_assert_int_eq(quota_with("0::/pods/new\n", unified), 8);
}

// Here the mount shows only the container's own group, and version 2 is mounted too, without the controller.
TEST(version_1_is_read_from_the_cpu_controller) {
    const char *mounts = "31 27 0:27 /box/7 @/set rw - cgroup cgroup rw,cpuset\n"
                         "32 27 0:28 /box/7 @/cpu\\040time rw - cgroup cgroup rw,cpu,cpuacct\n"
                         "33 27 0:29 / @/unified rw - cgroup2 cgroup2 rw\n";
    put("sys/cpu time/cpu.cfs_quota_us", "400000\n");
    put("sys/cpu time/cpu.cfs_period_us", "100000\n");
    put("sys/cpu time/job/cpu.cfs_quota_us", "200000\n");
    put("sys/cpu time/job/cpu.cfs_period_us", "100000\n");
    ck_assert_int_eq(quota_with("3:cpuset:/box/7/job\n2:cpu,cpuacct:/box/7\n0::/\n", mounts), 4);
    ck_assert_int_eq(quota_with("3:cpuset:/box/7\n2:cpu,cpuacct:/box/7/job\n0::/\n", mounts), 2);
    ck_assert_int_eq(quota_with("2:cpu,cpuacct:/box/77/job\n", mounts), 4);
    put("sys/cpu time/cpu.cfs_quota_us", "-1\n");
    ck_assert_int_eq(quota_with("2:cpu,cpuacct:/box/7\n", mounts), INT_MAX);
}

TEST(without_control_groups_there_is_no_quota) {
    ck_assert_int_eq(quota_cores(scratch_path("self")), INT_MAX);
    ck_assert_int_eq(quota_with("0::/\n", ""), INT_MAX);
    ck_assert_int_eq(quota_with("", unified), INT_MAX);
}
