#include "src/runtime/thread_pool.h"

#include <unistd.h>

#include <cfenv>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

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
    try {
      threads_.reserve(workers);
      for (int i = 0; i < workers; ++i) threads_.emplace_back([this] { work(); });
    } catch (...) {
      stop();
      throw;
    }
  }
  ~Crew() { stop(); }
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;

  bool is_in_this_process() const { return process_ == getpid(); }

  bool try_run(int32_t count, Task task, void* data) {
    if (busy_.exchange(true)) return false;
    task_ = task;
    data_ = data;
    std::fegetenv(&float_modes_);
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

  void work() {
    while (!stopping_) {
      wait(work_arrived_, [this] { return unclaimed_ > 0 || stopping_; });
      const int32_t index = claim();
      if (index < 0) continue;
      std::fesetenv(&float_modes_);
      task_(data_, index);
      if (--unfinished_ == 0) wake(work_ended_);
    }
  }

  void stop() {
    stopping_ = true;
    wake(work_arrived_);
    for (std::thread& thread : threads_) thread.join();
  }

  const pid_t process_ = getpid();
  std::vector<std::thread> threads_;
  std::mutex mutex_;
  Signal work_arrived_;
  Signal work_ended_;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> busy_ = false;
  std::atomic<int32_t> unclaimed_ = 0;
  std::atomic<int32_t> unfinished_ = 0;
  Task task_ = nullptr;
  void* data_ = nullptr;
  std::fenv_t float_modes_ = {};
};

ThreadPool::ThreadPool(int threads) : threads_(threads), crew_(new Crew(threads - 1)) {}

// After a fork the child has the crew's memory and none of its threads. They cannot be joined, and
// their locks may be held for ever, so that crew is left untouched.
ThreadPool::~ThreadPool() {
  if (crew_.load()->is_in_this_process()) delete crew_.load();
}

ThreadPool::Crew* ThreadPool::crew_of_this_process() {
  Crew* crew = crew_;
  if (crew->is_in_this_process()) return crew;
  try {
    auto fresh = std::make_unique<Crew>(threads_ - 1);
    return crew_.compare_exchange_strong(crew, fresh.get()) ? fresh.release() : crew;
  } catch (const std::exception&) {
    return nullptr;  // the caller can still do the work alone
  }
}

void ThreadPool::run(int32_t count, Task task, void* data) {
  Crew* crew = crew_of_this_process();
  if (crew != nullptr && crew->try_run(count, task, data)) return;
  for (int32_t index = 0; index < count; ++index) task(data, index);
}

}  // namespace lowbit
