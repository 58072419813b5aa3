// A tuning table with a right device line and checksum, around any entries.
#pragma once

#include <zlib.h>

#include "tests/support/operands.h"

namespace support {

inline std::string tuning_table_of(const Context& context, const std::string& entries) {
  const std::string body = std::string("lowbit-tuning 1\ndevice ") +
                           lowbit_context_device_name(context.get()) + "\n" + entries;
  char end[16];
  std::snprintf(end, sizeof end, "end %08lx\n",
                crc32(0, reinterpret_cast<const Bytef*>(body.data()), body.size()));
  return body + end;
}

}  // namespace support
