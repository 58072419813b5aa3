// Tuning tables: the matmul kernel that was fastest for a shape. docs/matmul.md has the format.
#pragma once

#include <string_view>
#include <vector>

#include "kernels/interface/lists.h"

namespace lowbit {

// What a table's second line names; empty if it names nothing.
std::string device_of_table(std::string_view text);

// The text of each table in src/registry/tables.
std::span<const std::string_view> built_in_tables();

class TuningTable {
 public:
  // Starts with the compiled-in entries for this device, if there are any.
  TuningTable(std::string_view device, KernelList<MatmulProblem> kernels);

  // Adds a table's entries, which override those already here. Fails, and says why, if the text is
  // damaged, or is for another device or a later release.
  void add(std::string_view text, std::string_view device);

  // Null if there is no entry.
  const Kernel<MatmulProblem>* find(const MatmulProblem& problem) const;

 private:
  struct Entry {
    int64_t n;
    int64_t k;
    int64_t m_bucket;
    Activations activations;
    bool prepacked;
    Format format;
    const Kernel<MatmulProblem>* kernel;
  };

  Entry parse_entry(std::string_view line) const;

  KernelList<MatmulProblem> kernels_;
  std::vector<Entry> entries_;  // by (n, k), and of equals the latest first
};

constexpr size_t kLargestTuningTable = 1 << 20;

}  // namespace lowbit
