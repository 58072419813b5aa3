// Linux with glibc or musl, Android, and Apple's systems.
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <bit>
#include <climits>
#include <csignal>
#include <cstdlib>

#include "src/platform/system.h"

namespace lowbit {
namespace {

void* run_thread(void* erased) {
#ifdef __linux__
  pthread_setname_np(pthread_self(), "lowbit");
#endif
  const Thread& thread = *static_cast<const Thread*>(erased);
  thread.body(thread.argument);
  return nullptr;
}

}  // namespace

// The new thread takes only the signals that it causes itself, and a profiler's. The host's
// handlers were not written for it.
int start_thread(Thread& thread) {
  sigset_t blocked;
  sigset_t before;
  sigfillset(&blocked);
  for (const int own : {SIGBUS, SIGFPE, SIGILL, SIGPROF, SIGSEGV, SIGSYS, SIGTRAP}) {
    sigdelset(&blocked, own);
  }
  pthread_sigmask(SIG_BLOCK, &blocked, &before);
  pthread_t started = {};
  const int failure = pthread_create(&started, nullptr, run_thread, &thread);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  thread.handle = std::bit_cast<uintptr_t>(started);
  return failure;
}

void join_thread(const Thread& thread) {
  pthread_join(std::bit_cast<pthread_t>(thread.handle), nullptr);
}

int64_t process_id() { return getpid(); }

const char* environment(const char* variable) {
  const bool is_privileged = getuid() != geteuid() || getgid() != getegid();
  const char* value = is_privileged ? nullptr : std::getenv(variable);
  return value != nullptr ? value : "";
}

FILE* open_to_read(const char* path) { return std::fopen(path, "rbe"); }

std::string absolute_path(const std::string& path) {
  char absolute[PATH_MAX];
  return realpath(path.c_str(), absolute) != nullptr ? absolute : path;
}

std::string own_folder() {
  Dl_info self;
  if (dladdr(reinterpret_cast<const void*>(&own_folder), &self) == 0) return "";
  const std::string path = self.dli_fname;
  return path.substr(0, path.rfind('/') + 1);
}

const char* const kModuleSuffix = ".so";  // CMake's name for a module on macOS too

Symbol load_symbol(const std::string& library, const char* name) {
  void* loaded = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (loaded == nullptr) return {nullptr, dlerror()};
  void* address = dlsym(loaded, name);
  dlclose(loaded);
  return {address, ""};
}

}  // namespace lowbit
