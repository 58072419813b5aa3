#include "bench/gpu/report.h"

#include <cstdio>

namespace bench {
namespace {

struct Line {
  std::string problem = {};
  std::string kernel = {};
  std::string result = {};
  std::string microseconds = {};
  std::string share_of_copy = {};
  std::string times_baseline = {};
  std::string goals = {};

  void print() const {
    for (const std::string& cell :
         {problem, kernel, result, microseconds, share_of_copy, times_baseline, goals})
      std::printf("| %s ", cell.c_str());
    std::printf("|\n");
    std::fflush(stdout);
  }
};

std::string fixed(double value, int decimals) {
  char text[32];
  std::snprintf(text, sizeof text, "%.*f", decimals, value);
  return text;
}

}  // namespace

Report::Report(std::optional<double> copy_bandwidth) : copy_bandwidth_(copy_bandwidth) {
  if (copy_bandwidth) std::printf("A device copy moves %.0f GB/s.\n", *copy_bandwidth / 1e9);
  std::printf("\n");
  Line{"problem", "kernel", "result", "us", "of the copy", "times f16 GEMM", "goal"}.print();
  std::printf("|---|---|---|---|---|---|---|\n");
}

void Report::add(const Problem& problem, const std::vector<Entrant>& entrants,
                 const std::vector<Outcome>& outcomes) {
  std::optional<double> baseline;
  for (size_t i = 0; i < entrants.size(); ++i) {
    if (entrants[i].role == Entrant::Role::kBaseline) baseline = outcomes[i].seconds;
  }
  for (size_t i = 0; i < entrants.size(); ++i) {
    const auto& [seconds, failure] = outcomes[i];
    const bool is_chosen = entrants[i].role == Entrant::Role::kChosen;
    ++(failure.empty() ? right_ : failed_);
    Line line = {problem.name, entrants[i].name + (is_chosen ? " (default)" : ""),
                 failure.empty() ? "right" : "FAILED: " + failure};
    if (seconds) line.microseconds = fixed(*seconds * 1e6, 1);
    if (seconds && copy_bandwidth_ && entrants[i].role != Entrant::Role::kBaseline) {
      const double share = double(problem.bytes) / *seconds / *copy_bandwidth_;
      line.share_of_copy = fixed(100 * share, 0) + "%";
      if (baseline) line.times_baseline = fixed(*baseline / *seconds, 2);
      if (is_chosen) line.goals = judge("%", 100 * share, 100 * problem.goals.share_of_copy);
      if (is_chosen && baseline)
        line.goals += judge("x", *baseline / *seconds, problem.goals.times_baseline);
    }
    line.print();
  }
}

void Report::add_refusal(const Problem& problem, const std::string& reason) {
  ++refused_;
  Line{problem.name, "", "refused: " + reason}.print();
}

void Report::add_failure(const std::string& what, const std::string& reason) {
  ++failed_;
  Line{what, "", "FAILED: " + reason}.print();
}

bool Report::finish() const {
  std::printf("\nTotal: %d right, %d failed, %d refused", right_, failed_, refused_);
  if (goals_ > 0) std::printf("; %d of %d goals met", goals_met_, goals_);
  std::printf("\n");
  return failed_ == 0 && right_ + refused_ > 0;
}

std::string Report::judge(const char* unit, double figure, double least) {
  if (least == 0) return "";
  ++goals_;
  if (figure >= least) ++goals_met_;
  char text[32];
  std::snprintf(text, sizeof text, "%g%s: %s. ", least, unit, figure >= least ? "met" : "missed");
  return text;
}

}  // namespace bench
