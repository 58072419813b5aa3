#include <cerrno>
#include <cstdlib>
#include <memory>
#include <string_view>

#include "src/api/boundary.h"
#include "src/api/handles.h"
#include "src/platform/cpu.h"
#include "src/platform/system.h"
#include "src/platform/usable_cpus.h"
#include "src/registry/cpu_lists.h"
#include "src/text.h"

namespace lowbit {
namespace {

constexpr int kMostThreads = 1024;

const char* or_environment(const char* given, const char* variable) {
  return given != nullptr ? given : environment(variable);
}

// Reads one byte past the limit, so that a longer file is refused and not cut.
std::string read_tuning_file(const char* path) {
  if (auto text = read_file(path, kLargestTuningTable + 1)) return *std::move(text);
  if (errno == ENOMEM) throw std::bad_alloc();
  fail(LOWBIT_INVALID_ARGUMENT, "LOWBIT_TUNING_TABLE is %.300s, which cannot be read: %s", path,
       std::strerror(errno));
}

// The environment serves a process's CPU and GPU contexts alike, and each takes what is for its
// kind.
bool is_for_kind(std::string_view table, Device device) {
  const auto names = [&](Device gpu) {
    return device_of_table(table).starts_with(std::string(name_of(gpu)) + " ");
  };
  return device == Device::kCpu ? !names(Device::kCuda) && !names(Device::kRocm) : names(device);
}

std::vector<std::string_view> forced_kernels(Device device) {
  std::vector<std::string_view> own;
  for (std::string_view rest = environment("LOWBIT_KERNEL"); !rest.empty();) {
    const std::string_view name = take(rest, ',');
    const Device kind = name.ends_with(".cuda")   ? Device::kCuda
                        : name.ends_with(".rocm") ? Device::kRocm
                                                  : Device::kCpu;
    if (kind == device) own.push_back(name);
  }
  return own;
}

void load_tuning(Registry& registry, const lowbit_context_desc& desc, Placement placement) {
  if (desc.tuning_table != nullptr || desc.tuning_table_bytes != 0) {
    registry.load_tuning({require(desc.tuning_table, "tuning_table"), desc.tuning_table_bytes});
  } else if (const char* path = environment("LOWBIT_TUNING_TABLE"); *path != '\0') {
    const std::string text = read_tuning_file(path);
    if (is_for_kind(text, placement.device)) registry.load_tuning(text);
  }
}

lowbit_context* make_context(const lowbit_context_desc& desc) {
  require_zero(desc.reserved, "desc");
  const Placement placement = read_placement(desc.device, desc.device_index);
  if (desc.threads < 0 || desc.threads > kMostThreads) {
    fail(LOWBIT_INVALID_ARGUMENT, "threads is %d, but must be from 0 to %d", desc.threads,
         kMostThreads);
  }
  const bool verbose = std::string_view(environment("LOWBIT_VERBOSE")) == "1";
  const auto forced = forced_kernels(placement.device);
  const char* modules = or_environment(desc.module_path, "LOWBIT_MODULE_PATH");
  if (placement.device != Device::kCpu) {
    if (desc.threads > 1 || desc.max_isa != nullptr) {
      fail(LOWBIT_INVALID_ARGUMENT, "threads or max_isa is set, but the device is a GPU");
    }
    auto gpu = std::make_unique<GpuDevice>(placement, modules);
    Registry registry(gpu->kernels(), gpu->isas(), gpu->name(), forced, verbose);
    load_tuning(registry, desc, placement);
    return new lowbit_context{placement, std::move(gpu), std::move(registry), ThreadPool(1), {}};
  }
  IsaMask isas = detect_isas() & compiled_isas();
  const char* max_isa = or_environment(desc.max_isa, "LOWBIT_MAX_ISA");
  if (*max_isa != '\0') isas &= isas_up_to(max_isa);
  if ((isas & kAmx) != 0 && !is_granted_amx()) isas &= ~kAmx;
  Registry registry(cpu_kernels(), isas, cpu_model() + " " + widest_isa(isas), forced, verbose);
  load_tuning(registry, desc, placement);
  const int threads = desc.threads > 0 ? desc.threads : min(usable_cpus(), kMostThreads);
  return new lowbit_context{placement, nullptr, std::move(registry), ThreadPool(threads),
                            LazyModule("onednn", modules)};
}

int32_t count_devices(const lowbit_context_desc& desc) {
  const Device device = read_placement(desc.device, 0).device;
  if (device == Device::kCpu) return 1;
  return count_gpus(device,
                    load_backend(device, or_environment(desc.module_path, "LOWBIT_MODULE_PATH")));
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

lowbit_status lowbit_device_count(const lowbit_context_desc* desc, int32_t* count,
                                  lowbit_error* error) {
  return guarded("device_count", error, [&] {
    *require(count, "count") = 0;
    *count = count_devices(desc != nullptr ? read_struct(desc, "desc") : lowbit_context_desc{});
  });
}

void lowbit_context_destroy(lowbit_context* context) { delete context; }

int32_t lowbit_context_threads(const lowbit_context* context) {
  return context != nullptr ? context->pool.threads() : 0;
}

const char* lowbit_context_device_name(const lowbit_context* context) {
  return context != nullptr ? context->registry.device_name() : nullptr;
}

const char* lowbit_context_kernel_name(const lowbit_context* context, int64_t index) {
  return context != nullptr ? context->registry.kernel_name(index) : nullptr;
}
