#include "src/text.h"

#include <cstdio>
#include <memory>

#include "src/platform/system.h"

namespace lowbit {

std::optional<std::string> read_file(const char* path, size_t limit) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(open_to_read(path), std::fclose);
  if (file == nullptr) return std::nullopt;
  std::string text;
  char part[4096];
  while (const size_t size =
             std::fread(part, 1, std::min(sizeof part, limit - text.size()), file.get())) {
    text.append(part, size);
  }
  if (std::ferror(file.get()) != 0) return std::nullopt;
  return text;
}

}  // namespace lowbit
