// Times rivals in turns, so that a noisy neighbour slows them all alike.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <functional>
#include <vector>

namespace bench {

// Does the work once. `call` counts up, for rotating through copies of the data.
using Contender = std::function<void(size_t call)>;

struct Timing {
  std::vector<double> sorted_seconds;

  double quantile(double share) const {
    return sorted_seconds[size_t(share * double(sorted_seconds.size() - 1))];
  }
  double median() const { return quantile(0.5); }
};

// Runs rounds until `seconds` have passed, and at least 7, after one to warm up. In its turn, a
// contender is called until `turn_seconds` have passed.
inline std::vector<Timing> time_in_turns(const std::vector<Contender>& contenders, double seconds,
                                         double turn_seconds = 0) {
  using Clock = std::chrono::steady_clock;
  const auto since = [](Clock::time_point start) {
    return std::chrono::duration<double>(Clock::now() - start).count();
  };
  std::vector<Timing> timings(contenders.size());
  const auto begun = Clock::now();
  std::vector<size_t> calls(contenders.size());
  for (size_t round = 0; round <= 7 || since(begun) < seconds; ++round) {
    for (size_t i = 0; i < contenders.size(); ++i) {
      const auto turn = Clock::now();
      do {
        const auto start = Clock::now();
        contenders[i](calls[i]++);
        if (round > 0) timings[i].sorted_seconds.push_back(since(start));
      } while (since(turn) < turn_seconds);
    }
  }
  for (Timing& timing : timings) {
    std::sort(timing.sorted_seconds.begin(), timing.sorted_seconds.end());
  }
  return timings;
}

}  // namespace bench
