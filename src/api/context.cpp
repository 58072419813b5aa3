#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <string_view>

#include "src/api/boundary.h"
#include "src/api/handles.h"
#include "src/registry/cpu_lists.h"
#include "src/runtime/cpu.h"

namespace lowbit {
namespace {

constexpr int kMostThreads = 1024;

const char* environment(const char* variable) {
  const char* value = std::getenv(variable);
  return value != nullptr ? value : "";
}

const char* or_environment(const char* given, const char* variable) {
  return given != nullptr ? given : environment(variable);
}

// Reads one byte past the limit, so that a longer file is refused and not cut.
std::string read_tuning_file(const char* path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path, "rbe"), std::fclose);
  std::string text(kLargestTuningTable + 1, '\0');
  if (file != nullptr) text.resize(std::fread(text.data(), 1, text.size(), file.get()));
  if (file != nullptr && std::ferror(file.get()) == 0) return text;
  fail(LOWBIT_INVALID_ARGUMENT, "LOWBIT_TUNING_TABLE is %.300s, which cannot be read: %s", path,
       std::strerror(errno));
}

void load_tuning(Registry& registry, const lowbit_context_desc& desc) {
  if (desc.tuning_table != nullptr || desc.tuning_table_bytes != 0) {
    registry.load_tuning({require(desc.tuning_table, "tuning_table"), desc.tuning_table_bytes});
  } else if (const char* path = environment("LOWBIT_TUNING_TABLE"); *path != '\0') {
    registry.load_tuning(read_tuning_file(path));
  }
}

lowbit_context* make_context(const lowbit_context_desc& desc) {
  require_zero(desc.reserved, "desc");
  require_cpu(desc.device, desc.device_index);
  if (desc.threads < 0 || desc.threads > kMostThreads) {
    fail(LOWBIT_INVALID_ARGUMENT, "threads is %d, but must be from 0 to %d", desc.threads,
         kMostThreads);
  }
  Features features = detect_features();
  const char* max_isa = or_environment(desc.max_isa, "LOWBIT_MAX_ISA");
  if (*max_isa != '\0') features &= features_up_to(max_isa);
  const bool verbose = std::string_view(environment("LOWBIT_VERBOSE")) == "1";
  Registry registry(cpu_kernels(), features, cpu_name(features), environment("LOWBIT_KERNEL"),
                    verbose);
  load_tuning(registry, desc);
  return new lowbit_context{
      std::move(registry),
      ThreadPool(desc.threads > 0 ? desc.threads : min(usable_cpus(), kMostThreads)),
      load_module("onednn", or_environment(desc.module_path, "LOWBIT_MODULE_PATH"))};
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

const char* lowbit_context_device_name(const lowbit_context* context) {
  return context != nullptr ? context->registry.device_name() : nullptr;
}

const char* lowbit_context_kernel(const lowbit_context* context, int64_t index) {
  return context != nullptr ? context->registry.kernel_name(index) : nullptr;
}
