// The two ways in: ggml loads the plug-in as a back end, or LD_PRELOAD loads it before the host
// starts. If it declines, it says why and changes nothing.
#include <dlfcn.h>

#include <cstdio>
#include <string>

#include "cpu_device.h"
#include "host.h"
#include "library.h"

namespace lowbit_for_ggml {
namespace {

// It has no device. It is there so that a host lists lowbit among its back ends.
ggml_backend_reg make_registry() {
  ggml_backend_reg registry = {};
  registry.api_version = GGML_BACKEND_API_VERSION;
  registry.iface.get_name = [](ggml_backend_reg_t) { return "lowbit"; };
  registry.iface.get_device_count = [](ggml_backend_reg_t) { return size_t{0}; };
  return registry;
}

void install(void* library) {
  connect_to_host(library);
  ggml_backend_dev_t cpu = host.backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
  if (cpu == nullptr) {
    throw std::runtime_error("ggml has not loaded its CPU back end yet; use GGML_BACKEND_PATH");
  }
  if (cpu->reg->api_version != GGML_BACKEND_API_VERSION) {
    throw std::runtime_error("the host's ggml has back-end API " +
                             std::to_string(cpu->reg->api_version) + ", and it was built for " +
                             std::to_string(GGML_BACKEND_API_VERSION));
  }
  if (std::string(lowbit_context_device_name(Library::get().context.get())).ends_with("scalar")) {
    throw std::runtime_error("lowbit has no SIMD kernels for this processor");
  }
  extend_cpu_device(cpu);
}

// Null if it declines. It may be asked many times, but does not repeat itself.
ggml_backend_reg_t install_once(void* library) {
  static ggml_backend_reg registry = make_registry();
  static bool is_installed = false;
  static std::string last_reason;
  try {
    if (!is_installed) install(library);
    is_installed = true;
    return &registry;
  } catch (const std::exception& reason) {
    if (last_reason != reason.what()) {
      std::fprintf(stderr, "lowbit: the plug-in is off: %s\n", reason.what());
    }
    last_reason = reason.what();
    return nullptr;
  }
}

// LD_PRELOAD also reaches programs that have no ggml, and those hear nothing.
[[gnu::constructor]] void install_if_preloaded() {
  if (dlsym(RTLD_DEFAULT, "ggml_backend_register") == nullptr) return;
  if (ggml_backend_reg_t registry = install_once(RTLD_DEFAULT)) host.backend_register(registry);
}

}  // namespace
}  // namespace lowbit_for_ggml

// The caller is the host's libggml, whose symbols are not global in a host such as Python.
extern "C" [[gnu::visibility("default")]] ggml_backend_reg_t ggml_backend_init() {
  Dl_info caller = {};
  dladdr(__builtin_return_address(0), &caller);
  return lowbit_for_ggml::install_once(dlopen(caller.dli_fname, RTLD_NOW | RTLD_NOLOAD));
}
