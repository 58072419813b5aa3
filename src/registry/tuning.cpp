#include "src/registry/tuning.h"

#include <algorithm>
#include <string>

#include "src/failure.h"
#include "src/format/name.h"
#include "src/text.h"

namespace lowbit {
namespace {

constexpr std::string_view kBuiltInTables[] = {
#include "built_in_tables.inc"
};

constexpr std::string_view kMagic = "lowbit-tuning ";
constexpr int64_t kBuckets[] = {1, 4, 16, 32, 64, 128};
constexpr int64_t kMore = INT64_MAX;

int64_t bucket_of(int64_t m) {
  const auto* bucket = std::lower_bound(std::begin(kBuckets), std::end(kBuckets), m);
  return bucket != std::end(kBuckets) ? *bucket : kMore;
}

// For messages, which quote at most this much.
int shown(std::string_view text) { return int(min<size_t>(text.size(), 80)); }

struct Line {
  size_t number;
  std::string text;
};

// The lines as `lowbit tune` wrote them. An editor or a checkout may since have changed the
// encoding of their ASCII, their endings, and the space around them, or added blank ones.
std::vector<Line> lines_of(std::string_view text) {
  const bool is_utf16 = text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF");
  text.remove_prefix(is_utf16 ? 2 : text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
  std::vector<Line> lines = {{1, {}}};
  char before = 0;
  for (const char c : text) {
    if (c == 0 && is_utf16) continue;
    const bool is_space = c == ' ' || c == '\t';
    const bool follows_space = before == ' ' || before == '\t';
    Line& line = lines.back();
    if (c == '\r' || (c == '\n' && before != '\r')) {
      const size_t next = line.number + 1;
      if (line.text.empty()) lines.pop_back();
      lines.push_back({next, {}});
    } else if (c != '\n' && !is_space) {
      if (follows_space && !line.text.empty()) line.text += ' ';
      line.text += c;
    }
    before = c;
  }
  if (lines.back().text.empty()) lines.pop_back();
  return lines;
}

std::string device_in(std::span<const Line> lines) {
  std::string_view line = lines.size() > 1 ? lines[1].text : std::string_view();
  return std::string(take(line, ' ') == "device" ? line : std::string_view());
}

// zlib's, of the lines with a line feed after each.
uint32_t crc32_of(std::span<const Line> lines) {
  uint32_t crc = ~0U;
  const auto add = [&](char byte) {
    crc ^= uint8_t(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc % 2 * 0xEDB88320U);
  };
  for (const Line& line : lines) {
    for (const char byte : line.text) add(byte);
    add('\n');
  }
  return ~crc;
}

// Checks the first line and the last.
void check_frame(std::span<const Line> lines) {
  if (lines.empty() || !lines[0].text.starts_with(kMagic)) {
    fail(LOWBIT_INVALID_ARGUMENT,
         "this is no tuning table: it does not start with \"lowbit-tuning\"");
  }
  if (const std::string version = lines[0].text.substr(kMagic.size()); version != "1") {
    fail(LOWBIT_UNSUPPORTED, "the tuning table has version %.*s, but this release reads version 1",
         shown(version), version.data());
  }
  uint32_t crc = 0;
  if (lines.size() < 3 || !lines.back().text.starts_with("end ") ||
      !read_number(lines.back().text.substr(4), crc, 16)) {
    fail(LOWBIT_INVALID_ARGUMENT, "the tuning table is cut short: its last line is no checksum");
  }
  if (crc != crc32_of(lines.first(lines.size() - 1))) {
    fail(LOWBIT_INVALID_ARGUMENT, "the tuning table is damaged: its checksum does not match");
  }
}

// Takes the next word, and gives its place among `words`.
int take_choice(std::string_view& line, std::initializer_list<std::string_view> words,
                const char* what) {
  const std::string_view word = take(line, ' ');
  const auto* found = std::find(words.begin(), words.end(), word);
  if (found != words.end()) return int(found - words.begin());
  fail(LOWBIT_INVALID_ARGUMENT, "\"%.*s\" is not %s", shown(word), word.data(), what);
}

int64_t take_size(std::string_view& line, const char* what) {
  const std::string_view word = take(line, ' ');
  int64_t size = 0;
  if (read_number(word, size) && size > 0) return size;
  fail(LOWBIT_INVALID_ARGUMENT, "\"%.*s\" is not %s", shown(word), word.data(), what);
}

// x that comes quantized is tuned as the activations it is most like.
Activations tuned_activations(const MatmulProblem& p) {
  if (p.activations != Activations::kAlreadyQuantized) return p.activations;
  return is_scaled_fp8(p.x_quantized.format) ? Activations::kFp8 : Activations::kInt8;
}

}  // namespace

std::string device_of_table(std::string_view text) {
  constexpr size_t kOpeningBytes = 4096;
  return device_in(lines_of(text.substr(0, kOpeningBytes)));
}

// The first is empty, so that the array exists even with no tables.
std::span<const std::string_view> built_in_tables() { return std::span(kBuiltInTables).subspan(1); }

TuningTable::TuningTable(std::string_view device, KernelList<MatmulProblem> kernels)
    : kernels_(kernels) {
  for (const std::string_view text : built_in_tables()) {
    if (device_of_table(text) == device) add(text, device);
  }
}

void TuningTable::add(std::string_view text, std::string_view device) {
  if (text.size() > kLargestTuningTable) {
    fail(LOWBIT_INVALID_ARGUMENT, "the tuning table is larger than the limit of 1 MiB");
  }
  const std::vector<Line> lines = lines_of(text);
  check_frame(lines);
  const std::string theirs = device_in(lines);
  if (theirs.empty())
    fail(LOWBIT_INVALID_ARGUMENT, "the tuning table's second line names no device");
  if (theirs != device) {
    fail(LOWBIT_UNSUPPORTED, "the tuning table is for \"%.*s\", but this device is \"%.*s\"",
         shown(theirs), theirs.data(), shown(device), device.data());
  }
  std::vector<Entry> entries;
  for (size_t i = lines.size() - 2; i >= 2; --i) {
    try {
      entries.push_back(parse_entry(lines[i].text));
    } catch (const Failure& failure) {
      fail(failure.status, "line %zu of the tuning table: %.400s", lines[i].number,
           failure.message);
    }
  }
  entries.insert(entries.end(), entries_.begin(), entries_.end());
  std::stable_sort(entries.begin(), entries.end(), [](const Entry& a, const Entry& b) {
    return std::tie(a.n, a.k) < std::tie(b.n, b.k);
  });
  entries_ = std::move(entries);
}

TuningTable::Entry TuningTable::parse_entry(std::string_view line) const {
  Entry entry = {};
  take_choice(line, {"matmul"}, "an operation that is tuned");
  entry.format = parse_format(std::string(take(line, ' ')).c_str());
  entry.prepacked = take_choice(line, {"plain", "prepacked"}, "plain or prepacked") == 1;
  entry.activations = Activations(1 + take_choice(line, {"float", "int8", "fp8"}, "activations"));
  const int bucket =
      take_choice(line, {"1", "4", "16", "32", "64", "128", "more"}, "a bucket of M");
  entry.m_bucket = bucket < std::ssize(kBuckets) ? kBuckets[bucket] : kMore;
  entry.n = take_size(line, "a size for N");
  entry.k = take_size(line, "a size for K");
  const std::string_view name = take(line, ' ');
  for (const Kernel<MatmulProblem>* kernel : kernels_) {
    if (name == kernel->name) entry.kernel = kernel;
  }
  if (entry.kernel == nullptr) {
    fail(LOWBIT_UNSUPPORTED, "this build has no kernel \"%.*s\"", shown(name), name.data());
  }
  take_choice(line, {"measured", "modelled"}, "measured or modelled");
  if (!line.empty())
    fail(LOWBIT_INVALID_ARGUMENT, "it goes on with \"%.*s\"", shown(line), line.data());
  return entry;
}

const Kernel<MatmulProblem>* TuningTable::find(const MatmulProblem& p) const {
  auto entry = std::partition_point(entries_.begin(), entries_.end(), [&](const Entry& e) {
    return std::pair(e.n, e.k) < std::pair(p.n(), p.k());
  });
  for (; entry != entries_.end() && entry->n == p.n() && entry->k == p.k(); ++entry) {
    if (entry->m_bucket == bucket_of(p.m()) && entry->activations == tuned_activations(p) &&
        entry->prepacked == p.weights.prepacked && entry->format == p.weights.format) {
      return entry->kernel;
    }
  }
  return nullptr;
}

}  // namespace lowbit
