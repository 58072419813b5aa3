#include "bench/gpu/race.h"

#include "bench/gpu/stopwatch.h"
#include "bench/timing.h"

namespace bench {
namespace {

// A graph leaves out the copies that would take it past this. One that cannot stream 512 MB in the
// time is far from any memory's speed, so the cache does not flatter it.
constexpr double kLongestGraphSeconds = 5e-3;
// A call this long is its own measurement: launching it is a rounding error.
constexpr double kLongCallSeconds = 50e-3;
constexpr int kLaunchesPerTurn = 2;
// After its first turn, a forced kernel this many times behind the leader gets no more.
constexpr double kOutOfTheRunning = 2;

class Lane {
 public:
  Lane(const Gpu& gpu, const Sizes& sizes, const Entrant& entrant)
      : gpu_(gpu), sizes_(sizes), entrant_(entrant) {}

  void check_calls() {
    for (int call = 0; call < sizes_.checked_calls; ++call)
      attempt([&] { checked([&] { entrant_.enqueue(call % entrant_.copies); }); });
  }

  // After check_calls, whose first call has loaded the kernel's code.
  void capture() {
    attempt([&] {
      double estimate = time_one_call();
      // A stall on the host must not pass for a slow kernel, and so shrink its working set.
      if (estimate * double(entrant_.copies) > kLongestGraphSeconds)
        estimate = std::min(estimate, time_one_call());
      if (estimate > kLongCallSeconds) return add_sample(estimate);
      calls_ = size_t(std::clamp(kLongestGraphSeconds / estimate, 1.0, double(entrant_.copies)));
      graph_ = gpu_.capture([&] {
        for (size_t copy = 0; copy < calls_; ++copy) entrant_.enqueue(copy);
      });
      checked([&] { launch(); });
    });
  }

  void take_turn(double leader_seconds) {
    const bool is_behind = median().value_or(0) > kOutOfTheRunning * leader_seconds;
    if (graph_ == nullptr || (is_behind && entrant_.role == Entrant::Role::kForced)) return;
    attempt([&] {
      launch();  // so that the GPU is busy while the host enqueues what is timed
      const double seconds = seconds_on_stream(gpu_, [&] {
        for (int i = 0; i < kLaunchesPerTurn; ++i) launch();
      });
      add_sample(seconds / double(kLaunchesPerTurn * calls_));
    });
  }

  std::optional<double> median() const {
    if (!failure_.empty() || timing_.sorted_seconds.empty()) return std::nullopt;
    return timing_.median();
  }

  Outcome outcome() const { return {median(), failure_}; }

 private:
  void launch() const { MUST(GraphLaunch, graph_.get(), gpu_.stream()); }

  double time_one_call() const {
    return seconds_on_stream(gpu_, [&] { entrant_.enqueue(0); });
  }

  void add_sample(double seconds) {
    std::vector<double>& sorted = timing_.sorted_seconds;
    sorted.insert(std::lower_bound(sorted.begin(), sorted.end(), seconds), seconds);
  }

  // Rivals share their outputs, so the last one's right answer is wiped first.
  void checked(const std::function<void()>& enqueue) const {
    for (const Result& result : entrant_.results)
      gpu_.poison(result.buffer.data, int64_t(result.buffer.bytes));
    enqueue();
    gpu_.synchronize();
    for (const Result& result : entrant_.results) verify(gpu_, result, sizes_.checked_values);
  }

  void attempt(const std::function<void()>& step) {
    if (!failure_.empty()) return;
    try {
      step();
    } catch (const std::runtime_error& failure) {
      failure_ = failure.what();
      if (RUNTIME(StreamSynchronize)(gpu_.stream()) != RUNTIME(Success))
        throw std::runtime_error("the GPU is lost, after " + entrant_.name + ": " + failure_);
    }
  }

  const Gpu& gpu_;
  const Sizes& sizes_;
  const Entrant& entrant_;
  Graph graph_;
  size_t calls_ = 0;
  Timing timing_;
  std::string failure_;
};

}  // namespace

std::vector<Outcome> race(const Gpu& gpu, const Sizes& sizes,
                          const std::vector<Entrant>& entrants) {
  std::vector<Lane> lanes;
  lanes.reserve(entrants.size());
  for (const Entrant& entrant : entrants) {
    Lane& lane = lanes.emplace_back(gpu, sizes, entrant);
    lane.check_calls();
    if (sizes.rounds > 0) lane.capture();
  }
  for (int round = 0; round < sizes.rounds; ++round) {
    double leader = INFINITY;
    for (const Lane& lane : lanes) leader = std::min(leader, lane.median().value_or(INFINITY));
    for (Lane& lane : lanes) lane.take_turn(leader);
  }
  std::vector<Outcome> outcomes;
  outcomes.reserve(lanes.size());
  for (const Lane& lane : lanes) outcomes.push_back(lane.outcome());
  return outcomes;
}

}  // namespace bench
