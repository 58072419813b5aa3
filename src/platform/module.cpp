#include "src/platform/module.h"

#include <memory>

#include "kernels/interface/module.h"
#include "src/platform/system.h"

namespace lowbit {

Module load_module(const char* name, const char* folder) {
  const std::string home = *folder != '\0' ? std::string(folder) + "/" : own_folder();
  const std::string path = home + "liblowbit_" + name + kModuleSuffix;
  const Symbol symbol = load_symbol(path, "lowbit_module");
  if (!symbol.load_error.empty()) return {nullptr, "its module did not load: " + symbol.load_error};
  const auto entry = reinterpret_cast<decltype(&lowbit_module)>(symbol.address);
  const void* table = entry != nullptr ? entry(LOWBIT_BUILD_ID) : nullptr;
  return {table, table != nullptr ? "" : path + " is not from this build of lowbit"};
}

// The folder is made absolute, since the process may have moved by the time it is used.
LazyModule::LazyModule(const char* name, const char* folder)
    : name_(name), folder_(absolute_path(*folder != '\0' ? folder : own_folder())) {}

const Module& LazyModule::get() const {
  const Module* module = loaded_;
  if (module != nullptr) return *module;
  auto made = std::make_unique<const Module>(load_module(name_, folder_.c_str()));
  return loaded_.compare_exchange_strong(module, made.get()) ? *made.release() : *module;
}

}  // namespace lowbit
