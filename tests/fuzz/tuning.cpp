// Any text as a tuning table: as it is, and as the entries of one whose checksum is right.
#include "tests/fuzz/check.h"
#include "tests/support/tuning_table.h"

namespace support {
namespace {

// Whatever a table says, a product still finds a kernel.
void load_and_select(const char* table, size_t bytes) {
  static const Quantized weights("int4", 64, 64);
  static const Plain x(LOWBIT_F32, 4, 64);
  static const Plain y(LOWBIT_F32, 4, 64);
  auto desc = sized<lowbit_context_desc>();
  desc.threads = 1;
  desc.max_isa = "scalar";  // which has no compiled-in table to read first
  desc.tuning_table = table;
  desc.tuning_table_bytes = bytes;
  lowbit_context* context = nullptr;
  if (!succeeds(lowbit_context_create, &desc, &context)) return;
  const auto args = matmul_args(x, weights, y);
  auto plan = sized<lowbit_plan>();
  must(lowbit_matmul_query, context, &args, &plan);
  require(std::string(plan.kernel) == "matmul.reference", "only a kernel that can run is chosen");
  lowbit_context_destroy(context);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {  // NOLINT(*-naming)
  static const Context scalar = make_context(1, "scalar");
  load_and_select(reinterpret_cast<const char*>(data), size);
  const std::string table = tuning_table_of(scalar, std::string(data, data + size) + "\n");
  load_and_select(table.data(), table.size());
  return 0;
}

}  // namespace support
