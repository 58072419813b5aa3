// The table of outcomes, in Markdown. Each line is flushed, so a run that is cut short keeps them.
#pragma once

#include "bench/gpu/race.h"

namespace bench {

// What the kernel that lowbit chooses should reach on an H100. Zero is no goal.
struct Goals {
  double share_of_copy = 0;
  double times_baseline = 0;
};

constexpr double kGoalShareOfCopy = 0.85;
constexpr double kGoalInt4TimesF16 = 3.5;

struct Problem {
  std::string name;
  int64_t bytes;  // that any kernel must read or write
  Goals goals;
};

class Report {
 public:
  // `copy_bandwidth` is in bytes read and written a second, if the run is timed.
  explicit Report(std::optional<double> copy_bandwidth);

  void add(const Problem& problem, const std::vector<Entrant>& entrants,
           const std::vector<Outcome>& outcomes);
  void add_refusal(const Problem& problem, const std::string& reason);
  void add_failure(const std::string& what, const std::string& reason);

  // Prints the totals. A missed goal is no failure, but checking nothing is.
  bool finish() const;

 private:
  std::string judge(const char* unit, double figure, double least);

  std::optional<double> copy_bandwidth_;
  int right_ = 0;
  int failed_ = 0;
  int refused_ = 0;
  int goals_ = 0;
  int goals_met_ = 0;
};

}  // namespace bench
