// How many threads are worth starting.
#pragma once

#include <string>

#include "src/platform/system.h"

namespace lowbit {

// The CPUs that this thread may run on, or could before OpenMP bound it. Fewer if the process's
// cgroups ration their time.
int usable_cpus();

// A new thread inherits its maker's binding. This lets it run on all of OpenMP's places.
void free_from_openmp_binding(const Thread& thread);

// The tightest ration of any cgroup around this process, v1 or v2, in CPUs and rounded up. INT_MAX
// if there is none. /proc and /sys are looked for under `root`.
int cgroup_cpus(const std::string& root = "");

}  // namespace lowbit
