#include "src/platform/thread_pool.h"

#include <chrono>
#include <condition_variable>
#include <cstring>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "src/failure.h"
#include "src/platform/system.h"
#include "src/platform/usable_cpus.h"

namespace lowbit {
namespace {

// Long enough to bridge the gap between one layer's call and the next, since waking a sleeping
// thread can cost as much as a small matmul.
constexpr std::chrono::microseconds kSpinTime{200};

// True as soon as `ready` is; false after kSpinTime.
template <class Ready>
bool spin_until(Ready ready) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  while (!ready()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::yield();
  }
  return true;
}

}  // namespace

// Tasks are claimed, not assigned. So the caller never waits for a worker to wake: it takes that
// worker's task itself.
class ThreadPool::Crew {
 public:
  explicit Crew(int workers) {
    threads_.reserve(workers);
    for (int i = 0; i < workers; ++i) {
      threads_.push_back({.body = work_for, .argument = this});
      if (const int failure = start_thread(threads_.back())) {
        threads_.pop_back();
        stop();
        fail(LOWBIT_OUT_OF_MEMORY, "thread %d of %d could not be started: %s", i + 2, workers + 1,
             std::strerror(failure));
      }
      free_from_openmp_binding(threads_.back());
    }
  }

  // A forked child has the crew's memory and none of its threads. Destroying what they wait on
  // would wait for them for ever, so it is overwritten first.
  ~Crew() {
    if (is_in_this_process()) {
      stop();
    } else {
      std::construct_at(&mutex_);
      std::construct_at(&work_arrived_);
      std::construct_at(&work_ended_);
    }
  }
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;

  bool is_in_this_process() const { return process_ == process_id(); }

  // Other threads may still be asking it which process it is in, so it stays until this one goes.
  void succeed(Crew* parents) { parents_.reset(parents); }

  bool try_run(int32_t count, Task task, void* data) {
    if (busy_.exchange(true)) return false;
    task_ = task;
    data_ = data;
    unfinished_ = count;
    unclaimed_ = count;
    wake(work_arrived_);
    for (int32_t index = claim(); index >= 0; index = claim()) {
      task(data, index);
      --unfinished_;
    }
    wait(work_ended_, [this] { return unfinished_ == 0; });
    busy_ = false;
    return true;
  }

 private:
  struct Signal {
    std::condition_variable changed;
    std::atomic<int> sleepers = 0;
  };

  template <class Ready>
  void wait(Signal& signal, Ready ready) {
    if (spin_until(ready)) return;
    std::unique_lock lock(mutex_);
    ++signal.sleepers;
    signal.changed.wait(lock, ready);
    --signal.sleepers;
  }

  // A sleeper counts itself before it looks at its condition, and the waker sets the condition
  // before it looks at the count, so one of them sees the other.
  void wake(Signal& signal) {
    if (signal.sleepers == 0) return;
    const std::lock_guard lock(mutex_);
    signal.changed.notify_all();
  }

  // The job's fields may be read only after a claim: until that task ends, they cannot change.
  int32_t claim() {
    int32_t left = unclaimed_;
    while (left > 0 && !unclaimed_.compare_exchange_weak(left, left - 1)) {
    }
    return left - 1;
  }

  static void work_for(void* crew) { static_cast<Crew*>(crew)->work(); }

  void work() {
    while (!stopping_) {
      wait(work_arrived_, [this] { return unclaimed_ > 0 || stopping_; });
      const int32_t index = claim();
      if (index < 0) continue;
      task_(data_, index);
      if (--unfinished_ == 0) wake(work_ended_);
    }
  }

  void stop() {
    stopping_ = true;
    wake(work_arrived_);
    for (const Thread& thread : threads_) join_thread(thread);
  }

  const int64_t process_ = process_id();
  std::vector<Thread> threads_;
  std::mutex mutex_;
  Signal work_arrived_;
  Signal work_ended_;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> busy_ = false;
  std::atomic<int32_t> unclaimed_ = 0;
  std::atomic<int32_t> unfinished_ = 0;
  Task task_ = nullptr;
  void* data_ = nullptr;
  std::unique_ptr<Crew> parents_;
};

ThreadPool::ThreadPool(int threads) : threads_(threads), crew_(new Crew(threads - 1)) {}

ThreadPool::~ThreadPool() { delete crew_; }

ThreadPool::Crew* ThreadPool::crew_of_this_process() {
  Crew* crew = crew_;
  if (crew->is_in_this_process()) return crew;
  try {
    auto own = std::make_unique<Crew>(threads_ - 1);
    if (!crew_.compare_exchange_strong(crew, own.get())) return crew;
    own->succeed(crew);
    return own.release();
  } catch (...) {
    return nullptr;  // the caller can still do the work alone
  }
}

void ThreadPool::run(int32_t count, Task task, void* data) {
  Crew* crew = crew_of_this_process();
  if (crew != nullptr && crew->try_run(count, task, data)) return;
  for (int32_t index = 0; index < count; ++index) task(data, index);
}

}  // namespace lowbit
