// Runs rivals at one problem: checks each one's result, and times them in turns.
#pragma once

#include "bench/gpu/results.h"
#include "bench/gpu/sizes.h"

namespace bench {

struct Entrant {
  enum class Role { kChosen, kForced, kBaseline };

  std::string name;
  Role role;
  size_t copies;  // of its largest operand; a call is told which to use
  std::function<void(size_t copy)> enqueue;
  std::vector<Result> results;
};

struct Outcome {
  std::optional<double> seconds;  // of one call, if it was timed and right
  std::string failure;
};

// An entrant that fails does not stop the others, unless it has cost the process its GPU.
std::vector<Outcome> race(const Gpu& gpu, const Sizes& sizes, const std::vector<Entrant>& entrants);

}  // namespace bench
