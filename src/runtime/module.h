// Loading the optional back ends, which are shared objects of their own.
#pragma once

#include <string>

namespace lowbit {

struct Module {
  const void* table;    // what its entry point gave; null if it is missing
  std::string why_not;  // if so
};

// Loads liblowbit_<name>.so from `folder`, or from beside this library if that is empty. It is
// never unloaded: vendors' runtimes do not survive that.
Module load_module(const char* name, const char* folder);

}  // namespace lowbit
