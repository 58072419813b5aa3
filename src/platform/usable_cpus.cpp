#include "src/platform/usable_cpus.h"

#ifdef __linux__
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#endif

#include <algorithm>
#include <bit>
#include <climits>
#include <cstdlib>
#include <thread>

#include "src/text.h"

namespace lowbit {
namespace {

std::string text_of(const std::string& path) {
  return read_file(path.c_str(), 1 << 22).value_or("");
}

bool lists_cpu(std::string_view controllers) {
  while (!controllers.empty()) {
    if (take(controllers, ',') == "cpu") return true;
  }
  return false;
}

// v2 has "QUOTA PERIOD" in one file, and v1 a file for each. No limit is "max", or -1.
int cpus_of_group(const std::string& folder, bool is_v2) {
  const std::string text =
      is_v2 ? text_of(folder + "/cpu.max")
            : text_of(folder + "/cpu.cfs_quota_us") + text_of(folder + "/cpu.cfs_period_us");
  std::string_view rest = text;
  int64_t quota = 0;
  int64_t period = 0;
  const bool is_limited = read_number(take(rest, is_v2 ? ' ' : '\n'), quota) &&
                          read_number(take(rest, '\n'), period) && quota > 0 && period > 0;
  return is_limited ? int(std::min<int64_t>((quota - 1) / period + 1, INT_MAX)) : INT_MAX;
}

// A line of /proc/self/cgroup is "ID:CONTROLLERS:PATH". v2's has no controllers.
std::optional<std::string_view> own_group(std::string_view lines, bool is_v2) {
  while (!lines.empty()) {
    std::string_view line = take(lines, '\n');
    take(line, ':');
    const std::string_view controllers = take(line, ':');
    if (is_v2 ? controllers.empty() : lists_cpu(controllers)) return line;
  }
  return std::nullopt;
}

// A line of /proc/self/mountinfo is "ID PARENT DEVICE TOP FOLDER ... - TYPE SOURCE OPTIONS". In a
// container, TOP may be the container's own group.
int cpus_of_mount(const std::string& root, std::string_view mount, std::string_view groups) {
  for (int skipped = 0; skipped < 3; ++skipped) take(mount, ' ');
  const std::string_view top = take(mount, ' ');
  const std::string folder = root + std::string(take(mount, ' '));
  while (!mount.empty() && take(mount, ' ') != "-") {
  }
  const std::string_view type = take(mount, ' ');
  take(mount, ' ');
  const bool is_v2 = type == "cgroup2";
  if (!is_v2 && (type != "cgroup" || !lists_cpu(mount))) return INT_MAX;
  const std::optional<std::string_view> group = own_group(groups, is_v2);
  if (!group || !group->starts_with(top)) return INT_MAX;

  int cpus = cpus_of_group(folder, is_v2);
  for (std::string_view path = group->substr(top == "/" ? 0 : top.size());
       path.size() > 1 && path[0] == '/'; path = path.substr(0, path.rfind('/'))) {
    cpus = std::min(cpus, cpus_of_group(folder + std::string(path), is_v2));
  }
  return cpus;
}

#ifdef __linux__
struct CpuSet {
  cpu_set_t bits[8];  // one is too small for a kernel that counts over 1024 CPUs
};

// With OMP_PROC_BIND, an OpenMP runtime binds the first thread to one place as it loads, and keeps
// the others that the process had in its list of places. Adds those, and gives whether there are
// any.
bool add_openmp_places(CpuSet& cpus) {
  const auto count = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_num_places"));
  const auto size_of =
      reinterpret_cast<int (*)(int)>(dlsym(RTLD_DEFAULT, "omp_get_place_num_procs"));
  const auto list =
      reinterpret_cast<void (*)(int, int*)>(dlsym(RTLD_DEFAULT, "omp_get_place_proc_ids"));
  if (count == nullptr || size_of == nullptr || list == nullptr) return false;
  int numbers[1024];
  for (int place = 0; place < count(); ++place) {
    if (size_of(place) > std::ssize(numbers)) continue;
    list(place, numbers);
    for (int i = 0; i < size_of(place); ++i) CPU_SET_S(numbers[i], sizeof cpus.bits, cpus.bits);
  }
  return count() > 0;
}

// Asking would make some runtimes start, and bind this thread, so it is done only if they are to.
bool is_openmp_binding() {
  return std::getenv("OMP_PROC_BIND") != nullptr || std::getenv("OMP_PLACES") != nullptr ||
         std::getenv("GOMP_CPU_AFFINITY") != nullptr;
}
#endif

int allowed_cpus() {
#ifdef __linux__
  CpuSet allowed;
  if (sched_getaffinity(0, sizeof allowed.bits, allowed.bits) == 0) {
    if (is_openmp_binding()) add_openmp_places(allowed);
    return CPU_COUNT_S(sizeof allowed.bits, allowed.bits);
  }
#endif
  return std::max(int(std::thread::hardware_concurrency()), 1);
}

}  // namespace

int cgroup_cpus(const std::string& root) {
  const std::string groups = text_of(root + "/proc/self/cgroup");
  const std::string mounts = text_of(root + "/proc/self/mountinfo");
  int cpus = INT_MAX;
  for (std::string_view rest = mounts; !rest.empty();) {
    cpus = std::min(cpus, cpus_of_mount(root, take(rest, '\n'), groups));
  }
  return cpus;
}

void free_from_openmp_binding([[maybe_unused]] const Thread& thread) {
#if defined(__linux__) && !defined(__ANDROID__)  // whose C library cannot bind another thread
  CpuSet places = {};
  if (is_openmp_binding() && add_openmp_places(places)) {
    pthread_setaffinity_np(std::bit_cast<pthread_t>(thread.handle), sizeof places.bits,
                           places.bits);
  }
#endif
}

int usable_cpus() {
#ifdef __linux__
  return std::min(allowed_cpus(), cgroup_cpus());
#else
  return allowed_cpus();
#endif
}

}  // namespace lowbit
