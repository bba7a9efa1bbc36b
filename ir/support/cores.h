// How many threads the process can keep busy.
#pragma once

// The cores in its affinity mask.
int allowed_cores(void);
// Those, or its CPU quota if that is less.
int usable_cores(void);

// The tightest CPU quota of its control groups (version 1 or 2) and their ancestors, in cores and rounded up. INT_MAX
// if there is none. `process` is the folder that holds its `cgroup` and `mountinfo` files.
int quota_cores(const char *process);
