#include <cstdlib>
#include <string_view>

#include "src/api/boundary.h"
#include "src/api/handles.h"
#include "src/runtime/cpu.h"

namespace lowbit {
namespace {

constexpr int kMostThreads = 1024;

const char* environment(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

lowbit_context* make_context(const lowbit_context_desc& desc) {
  require_zero(desc.reserved, "desc");
  require_cpu(desc.device, desc.device_index);
  if (desc.threads < 0 || desc.threads > kMostThreads) {
    fail(LOWBIT_INVALID_ARGUMENT, "threads is %d, but must be from 0 to %d", desc.threads,
         kMostThreads);
  }
  Features features = detect_features();
  const char* max_isa = desc.max_isa != nullptr ? desc.max_isa : environment("LOWBIT_MAX_ISA");
  if (*max_isa != '\0') features &= features_up_to(max_isa);
  const bool verbose = std::string_view(environment("LOWBIT_VERBOSE")) == "1";
  return new lowbit_context{
      Registry(Device::kCpu, features, environment("LOWBIT_KERNEL"), verbose),
      ThreadPool(desc.threads > 0 ? desc.threads : min(usable_cpus(), kMostThreads))};
}

}  // namespace
}  // namespace lowbit

using namespace lowbit;

lowbit_status lowbit_context_create(const lowbit_context_desc* desc, lowbit_context** context,
                                    lowbit_error* error) {
  return guarded("context_create", error, [&] {
    *require(context, "context") = nullptr;
    *context = make_context(desc != nullptr ? read_struct(desc, "desc") : lowbit_context_desc{});
  });
}

void lowbit_context_destroy(lowbit_context* context) { delete context; }

int32_t lowbit_context_threads(const lowbit_context* context) {
  return context != nullptr ? context->pool.threads() : 0;
}

const char* lowbit_context_kernel(const lowbit_context* context, int64_t index) {
  return context != nullptr ? context->registry.kernel_name(index) : nullptr;
}
