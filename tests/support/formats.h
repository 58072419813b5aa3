// The formats that tests walk over.
#pragma once

#include "tests/support/operands.h"

namespace support {

// Every format that the library lists, and then more with their keys changed.
inline std::vector<std::string> every_format() {
  std::vector<std::string> names;
  while (const char* name = lowbit_known_format_name(std::ssize(names))) names.emplace_back(name);
  const auto add = [&](const std::string& start, std::initializer_list<const char*> endings) {
    for (const char* ending : endings) names.push_back(start + ending);
  };
  for (int bits = 1; bits <= 8; ++bits) {
    add("int" + std::to_string(bits), {":group=32", ":group=row,zeros=yes,scale=f32",
                                       ":group=13,zeros=yes,scale=bf16", ":group=600,scale=f32"});
    add("torchao:bits=" + std::to_string(bits), {",group=32", ",zeros=no", ",group=160"});
  }
  add("int4", {":group=1", ":group=96,zeros=yes", ":group=64,scale=bf16", ":group=row,scale=f32",
               ":group=32,zeros=yes,scale=bf16"});
  add("int", {"2:group=16,zeros=yes,scale=f32", "4:group=16", "4:group=16,zeros=yes,scale=f32",
              "7:group=16,scale=bf16", "8:group=16,zeros=yes"});
  add("fbgemm:bits=", {"2", "8"});
  for (const std::string bits : {"2", "4", "8"}) {
    add("fbgemm:bits=" + bits, {",params=front", ",params=front,scale=f32,align=16",
                                ",code_align=4", ",scale=f16,align=7"});
  }
  for (const std::string type : {"f32", "f16", "bf16"}) {
    add("deepspeed:scale=" + type,
        {",bits=8", ",bits=4,group=32", ",bits=4,group=3", ",bits=4,group=16",
         ",bits=8,group=3,axis=0", ",bits=4,group=9,axis=0"});
  }
  add("mx4",
      {":group=2", ":group=6", ":group=16", ":group=40", ":group=64", ":group=128", ":group=1024"});
  add("fp8_", {"e4m3:group=128", "e5m2:group=tensor", "e4m3fnuz:group=128x128"});
  add("executorch", {":signed=no,zeros=yes,group=32,scale=bf16", ":bits=4,group=32,scale=f16",
                     ":bits=4,zeros=yes,group=3", ":bits=2,zeros=yes,group=96,scale=f16"});
  add("", {"mxfp4:swizzled=yes", "mxfp8_e5m2:swizzled=yes", "nvfp4:swizzled=yes"});
  add("nf4", {":group=6", ":group=32", ":group=160"});
  return names;
}

inline bool carries_nan(const std::string& format) {
  return format.starts_with("fp8") || format.starts_with("mxfp") || format.starts_with("nvfp4");
}

inline bool has_shared_scales(const std::string& format) {
  return format.ends_with("axis=0") || format.ends_with("tensor") || format.ends_with("128x128");
}

inline bool can_hold(const std::string& format, int64_t rows, int64_t cols) {
  lowbit_dense layout;
  return lowbit_format_plane(make_format(format).get(), LOWBIT_PLANE_DATA, rows, cols, &layout,
                             nullptr) == LOWBIT_OK;
}

}  // namespace support
