// Any text as a format's name, and any bytes as its descriptor.
#include "tests/fuzz/check.h"
#include "tests/support/operands.h"

namespace support {
namespace {

// Its name and its descriptor each give the same format again.
void check_and_destroy(lowbit_format* format) {
  const std::string name = lowbit_format_name(format);
  require(name == lowbit_format_name(make_format(name).get()), "a name is stable", name.c_str());
  auto desc = sized<lowbit_format_desc>();
  must(lowbit_format_describe, format, &desc);
  lowbit_format* again = nullptr;
  must(lowbit_format_create, &desc, &again);
  require(name == lowbit_format_name(again), "a descriptor is stable", name.c_str());
  lowbit_format_destroy(again);
  lowbit_format_destroy(format);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {  // NOLINT(*-naming)
  lowbit_format* format = nullptr;
  const std::string name(data, data + size);
  const bool is_name = succeeds(lowbit_format_parse, name.c_str(), &format);
  if (is_name) check_and_destroy(format);
  std::vector<uint8_t> storage(LOWBIT_HANDLE_BYTES + size % 8);
  const lowbit_format* stored = nullptr;
  require(is_name == succeeds(lowbit_format_parse_in, name.c_str(), &storage[size % 8],
                              LOWBIT_HANDLE_BYTES, &stored),
          "a name means the same in the caller's memory");

  std::vector<uint8_t> desc(sizeof(uint64_t));
  desc.insert(desc.end(), data, data + size);
  lowbit::store(desc.data(), uint64_t(desc.size()));
  const auto* fields = reinterpret_cast<lowbit_format_desc*>(desc.data());
  const bool is_format = succeeds(lowbit_format_create, fields, &format);
  if (is_format) check_and_destroy(format);
  require(is_format == succeeds(lowbit_format_create_in, fields, &storage[size % 8],
                                LOWBIT_HANDLE_BYTES, &stored),
          "a descriptor means the same in the caller's memory");
  return 0;
}

}  // namespace support
