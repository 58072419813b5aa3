#include "src/registry/registry.h"

#include <cstdio>

#include "src/format/geometry.h"

namespace lowbit {
namespace {

// Under batch_invariant, the order of summing is the one that suits a batch of this size.
constexpr int64_t kTypicalBatch = 4;

std::string_view operation_of(std::string_view kernel) {
  return kernel.substr(0, kernel.find('.'));
}

const char* known_name(const KernelLists& kernels, std::string_view name) {
  const char* found = nullptr;
  kernels.for_each([&](const auto& kernel) {
    if (name == kernel.name) found = kernel.name;
  });
  if (found == nullptr) {
    fail(LOWBIT_INVALID_ARGUMENT, "LOWBIT_KERNEL names \"%.*s\", which is no kernel",
         int(min<size_t>(name.size(), 80)), name.data());
  }
  return found;
}

}  // namespace

Registry::Registry(const KernelLists& kernels, IsaMask isas, std::string device_name,
                   const std::vector<std::string_view>& forced, bool verbose)
    : kernels_(kernels),
      isas_(isas),
      device_name_(std::move(device_name)),
      tuning_(device_name_, kernels.of<MatmulProblem>()),
      verbose_(verbose) {
  for (const std::string_view given : forced) {
    const char* name = known_name(kernels, given);
    if (const char* rival = forced_for(operation_of(name))) {
      fail(LOWBIT_INVALID_ARGUMENT, "LOWBIT_KERNEL names both %s and %s", rival, name);
    }
    forced_.push_back(name);
  }
}

const char* Registry::kernel_name(int64_t index) const {
  const char* found = nullptr;
  int64_t place = 0;
  kernels_.for_each([&](const auto& kernel) {
    if (can_run(kernel) && place++ == index) found = kernel.name;
  });
  return found;
}

Packing Registry::fastest_packing(const Matrix& matrix, Device device) const {
  if (device == Device::kCpu && (isas_ & (kAvx2 | kNeon)) == 0) return matrix.packing;
  const Packing packing = device == Device::kCpu ? Packing::kTiles : Packing::kSlabs;
  return is_worth_packing(matrix, packing) ? packing : matrix.packing;
}

std::string_view Registry::asked_for(const MatmulProblem& problem, const char* forced) const {
  if (forced == nullptr) forced = forced_for(MatmulProblem::kOperation);
  if (forced != nullptr) return forced;
  const Kernel<MatmulProblem>* tuned = tuning_.find(problem);
  return tuned != nullptr ? tuned->name : "";
}

Choice<MatmulProblem> Registry::best(const MatmulProblem& problem) const {
  const Kernel<MatmulProblem>* model = nullptr;
  const auto allowed = [&](const Kernel<MatmulProblem>& kernel) {
    return model == nullptr || sum_alike(kernel, *model);
  };
  if (problem.batch_invariant) {
    MatmulProblem typical = problem;
    typical.out.rows = kTypicalBatch;
    model = cheapest(typical, allowed).kernel;
  }
  const Kernel<MatmulProblem>* tuned = tuning_.find(problem);
  if (tuned != nullptr && allowed(*tuned) && why_not(*tuned, problem) == nullptr) {
    return {tuned, tuned->schedule(problem), /*is_tuned=*/true};
  }
  return cheapest(problem, allowed);
}

const char* Registry::forced_for(std::string_view operation) const {
  for (const char* name : forced_) {
    if (operation_of(name) == operation) return name;
  }
  return nullptr;
}

void Registry::print_verdict(const char* name, const char* verdict, const char* refusal,
                             double nanoseconds) {
  if (refusal != nullptr) {
    std::fprintf(stderr, "lowbit: %-26s cannot run: %s\n", name, refusal);
  } else {
    std::fprintf(stderr, "lowbit: %-26s %s, at an estimated %.3g us\n", name, verdict,
                 nanoseconds / 1e3);
  }
}

}  // namespace lowbit
