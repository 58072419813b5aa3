#include "src/runtime/cpu.h"

#include <sched.h>
#include <strings.h>

#include <cstdio>
#include <thread>

#include "src/failure.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace lowbit {

#ifdef __x86_64__
namespace {

constexpr unsigned kZenFamily = 23;

unsigned family_of(unsigned id) { return (id >> 8 & 0xF) + (id >> 20 & 0xFF); }

}  // namespace
#endif

Features detect_features() {
#ifdef __x86_64__
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  constexpr unsigned kWanted = bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C;
  if (__get_cpuid(1, &eax, &ebx, &ecx, &edx) == 0 || (ecx & kWanted) != kWanted) return kNoFeatures;

  constexpr unsigned kSavesXmmAndYmm = 0b110;
  asm volatile("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
  if ((eax & kSavesXmmAndYmm) != kSavesXmmAndYmm) return kNoFeatures;

  if (__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (ebx & bit_AVX2) != 0) {
    __cpuid(0, eax, ebx, ecx, edx);
    const bool is_amd = ebx == signature_AMD_ebx;
    __cpuid(1, eax, ebx, ecx, edx);
    return kAvx2 | (is_amd && family_of(eax) >= kZenFamily ? kFastSubnormals : kNoFeatures);
  }
#endif
  return kNoFeatures;
}

Features features_up_to(const char* isa) {
  if (strcasecmp(isa, "scalar") == 0) return kNoFeatures;
  if (strcasecmp(isa, "avx2") == 0) return kAvx2 | kFastSubnormals;
  fail(LOWBIT_INVALID_ARGUMENT, "max_isa or LOWBIT_MAX_ISA is \"%.40s\"; expected scalar or avx2",
       isa);
}

std::string cpu_name(Features features) {
  char model[48] = "unknown";
#ifdef __x86_64__
  unsigned id = 0;
  unsigned unused[3];
  unsigned vendor[3];
  __cpuid(0, id, vendor[0], vendor[2], vendor[1]);
  __cpuid(1, id, unused[0], unused[1], unused[2]);
  std::snprintf(model, sizeof model, "%.12s-%u-%u", reinterpret_cast<const char*>(vendor),
                family_of(id), (id >> 4 & 0xF) | (id >> 12 & 0xF0));
#endif
  return std::string(model) + ((features & kAvx2) != 0 ? " avx2" : " scalar");
}

int usable_cpus() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
  return max(int(std::thread::hardware_concurrency()), 1);
}

}  // namespace lowbit
