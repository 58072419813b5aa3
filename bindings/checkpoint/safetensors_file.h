// One safetensors file, mapped:
//
//   | the header's length, in 8 bytes | the header, which is JSON | the tensors' bytes |
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "lowbit/lowbit.h"

namespace lowbit_for_checkpoints {

[[noreturn]] void refuse(const std::string& message,
                         lowbit_status status = LOWBIT_INVALID_ARGUMENT);

struct Array {
  std::string type;  // as the header names it
  std::vector<int64_t> shape;
  const uint8_t* data;
  uint64_t bytes;
};

// Throws unless all are whole, and not negative. The JSON library would round or wrap any number.
std::vector<int64_t> sizes_in(const nlohmann::json& list);

// All the axes but the last, multiplied. Throws if that overflows.
int64_t rows_of(const std::vector<int64_t>& shape);

class SafetensorsFile {
 public:
  explicit SafetensorsFile(const std::filesystem::path& path);

  std::map<std::string, Array> arrays;
  std::map<std::string, std::string> metadata;

 private:
  std::shared_ptr<const uint8_t> mapping_;
};

}  // namespace lowbit_for_checkpoints
