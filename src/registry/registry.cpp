#include "src/registry/registry.h"

#include <cstdio>

#include "src/format/geometry.h"

namespace lowbit {
namespace {

std::string_view operation_of(std::string_view kernel) {
  return kernel.substr(0, kernel.find('.'));
}

const char* known_name(std::string_view name) {
  const char* found = nullptr;
  for_each_kernel([&](const auto& kernel) {
    if (name == kernel.name) found = kernel.name;
  });
  if (found == nullptr) {
    fail(LOWBIT_INVALID_ARGUMENT, "LOWBIT_KERNEL names \"%.*s\", which is no kernel",
         int(min<size_t>(name.size(), 80)), name.data());
  }
  return found;
}

}  // namespace

Registry::Registry(Device device, Features features, std::string_view forced, bool verbose)
    : device_(device), features_(features), verbose_(verbose) {
  while (!forced.empty()) {
    const size_t comma = min(forced.find(','), forced.size());
    const char* name = known_name(forced.substr(0, comma));
    if (const char* rival = forced_for(operation_of(name))) {
      fail(LOWBIT_INVALID_ARGUMENT, "LOWBIT_KERNEL names both %s and %s", rival, name);
    }
    forced_.push_back(name);
    forced.remove_prefix(min(comma + 1, forced.size()));
  }
}

const char* Registry::kernel_name(int64_t index) const {
  const char* found = nullptr;
  int64_t place = 0;
  for_each_kernel([&](const auto& kernel) {
    if (why_unavailable(kernel) == nullptr && place++ == index) found = kernel.name;
  });
  return found;
}

Layout Registry::fastest_layout(const Matrix& matrix) const {
  return (features_ & kAvx2) != 0 && fits_u4_tiles(matrix) ? Layout::kU4Tiles : matrix.layout;
}

const char* Registry::forced_for(std::string_view operation) const {
  for (const char* name : forced_) {
    if (operation_of(name) == operation) return name;
  }
  return nullptr;
}

void Registry::print_verdict(const char* name, bool chosen, const char* refusal,
                             double nanoseconds) {
  if (refusal != nullptr) {
    std::fprintf(stderr, "lowbit: %-26s cannot run: %s\n", name, refusal);
  } else {
    std::fprintf(stderr, "lowbit: %-26s %s, at an estimated %.3g us\n", name,
                 chosen ? "chosen" : "passed over", nanoseconds / 1e3);
  }
}

}  // namespace lowbit
