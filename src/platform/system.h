// What lowbit asks of the operating system. system_posix.cpp and system_windows.cpp each define all
// of it.
#pragma once

#include <cstdint>
#include <cstdio>
#include <string>

namespace lowbit {

// It must stay at one address from start_thread() to join_thread().
struct Thread {
  void (*body)(void* argument);
  void* argument;
  uintptr_t handle = 0;
};

// Gives 0, or an errno.
int start_thread(Thread& thread);
void join_thread(const Thread& thread);

int64_t process_id();

// "" if it is not set. A variable can name code to load, so a privileged program takes none.
const char* environment(const char* variable);

// In binary, and not for a child process to inherit. If it gives null, errno says why.
FILE* open_to_read(const char* path);

// The same path from the root. If that cannot be worked out, it gives the path as it was.
std::string absolute_path(const std::string& path);

// Where this library was loaded from, with a separator at the end. "" if that is not known.
std::string own_folder();

// What a module's file name has after its name.
extern const char* const kModuleSuffix;

struct Symbol {
  void* address;           // null if the library has none of that name, or did not load
  std::string load_error;  // if it did not
};

// The library is never unloaded.
Symbol load_symbol(const std::string& library, const char* name);

}  // namespace lowbit
