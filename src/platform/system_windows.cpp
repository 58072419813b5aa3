// Windows. Paths are in the process's code page, as those of its C library are.
#include <process.h>
#include <windows.h>

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "src/platform/system.h"

namespace lowbit {
namespace {

unsigned __stdcall run_thread(void* erased) {
  const Thread& thread = *static_cast<const Thread*>(erased);
  thread.body(thread.argument);
  return 0;
}

}  // namespace

int start_thread(Thread& thread) {
  thread.handle = _beginthreadex(nullptr, 0, run_thread, &thread, 0, nullptr);
  return thread.handle != 0 ? 0 : errno;
}

void join_thread(const Thread& thread) {
  auto* const handle = reinterpret_cast<HANDLE>(thread.handle);  // NOLINT(*-no-int-to-ptr)
  WaitForSingleObject(handle, INFINITE);
  CloseHandle(handle);
}

int64_t process_id() { return GetCurrentProcessId(); }

const char* environment(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

FILE* open_to_read(const char* path) { return std::fopen(path, "rbN"); }

std::string absolute_path(const std::string& path) {
  char absolute[MAX_PATH];
  if (path.empty()) return path;  // which must not become the current folder
  return _fullpath(absolute, path.c_str(), sizeof absolute) != nullptr ? absolute : path;
}

std::string own_folder() {
  HMODULE self = nullptr;
  if (GetModuleHandleExA(
          GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
          reinterpret_cast<const char*>(&own_folder), &self) == 0) {
    return "";
  }
  char name[MAX_PATH];
  const DWORD length = GetModuleFileNameA(self, name, sizeof name);
  if (length == sizeof name) return "";  // it was cut short
  const std::string path(name, length);
  return path.substr(0, path.rfind('\\') + 1);
}

const char* const kModuleSuffix = ".dll";

// With a whole path and these flags, the current folder is not searched for what the library needs.
Symbol load_symbol(const std::string& library, const char* name) {
  if (library.find_first_of("/\\") == std::string::npos)
    return {nullptr, library + ": its folder is not known"};
  auto* const loaded =
      LoadLibraryExA(absolute_path(library).c_str(), nullptr,
                     LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR | LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
  if (loaded != nullptr) return {reinterpret_cast<void*>(GetProcAddress(loaded, name)), ""};
  const int cause = int(GetLastError());
  return {nullptr, library + ": " + std::system_category().message(cause)};
}

}  // namespace lowbit
