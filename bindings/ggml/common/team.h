// Lends the threads of one ggml node to lowbit, as a lowbit_parallel_for.
//
// ggml calls a custom node once on each thread, and gives it no barrier. So the first thread leads:
// it makes lowbit's call, while the others wait for that call's tasks. They find the leader through
// a pointer in the node, which is null before and after.
#pragma once

#include <lowbit/lowbit.h>

#include <atomic>
#include <thread>

namespace lowbit_for_ggml {

class Team {
 public:
  // Exactly `threads - 1` others must call follow() with the same meeting place.
  Team(void*& meeting_place, int threads)
      : meeting_place_(meeting_place), threads_(threads), followers_(threads - 1) {
    __atomic_store_n(&meeting_place_, this, __ATOMIC_RELEASE);
  }
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;

  ~Team() {
    is_over_ = true;
    wait_until([&] { return followers_ == 0; });
    __atomic_store_n(&meeting_place_, nullptr, __ATOMIC_RELAXED);
  }

  void lend_to(lowbit_exec& exec) {
    exec.parallel_for = parallel_for;
    exec.parallel_for_user = this;
    exec.threads = threads_;
  }

  static void follow(void*& meeting_place) {
    Team* team = nullptr;
    wait_until([&] {
      team = static_cast<Team*>(__atomic_load_n(&meeting_place, __ATOMIC_ACQUIRE));
      return team != nullptr;
    });
    wait_until([&] {
      team->do_tasks();
      return team->is_over_.load();
    });
    --team->followers_;
  }

 private:
  // Waits are short, but with more threads than cores the awaited one needs this core.
  template <class Condition>
  static void wait_until(Condition is_met) {
    constexpr int kSpinsBeforeYielding = 256;
    for (int spins = 0; !is_met();) {
      if (spins == kSpinsBeforeYielding) {
        std::this_thread::yield();
        continue;
      }
      ++spins;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#endif
    }
  }

  static void parallel_for(void* user, int32_t count, void (*task)(void*, int32_t), void* data) {
    Team& team = *static_cast<Team*>(user);
    team.task_ = task;
    team.task_data_ = data;
    team.unfinished_ = count;
    team.unclaimed_ = count;
    team.do_tasks();
    wait_until([&] { return team.unfinished_ == 0; });
  }

  // The task is read only after one is claimed, so it is never that of an earlier round.
  void do_tasks() {
    for (int32_t left = unclaimed_; left > 0;) {
      if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
      task_(task_data_, left - 1);
      --unfinished_;
      left = unclaimed_;
    }
  }

  void*& meeting_place_;
  const int threads_;
  void (*task_)(void*, int32_t) = nullptr;
  void* task_data_ = nullptr;
  std::atomic<int32_t> unclaimed_{0};
  std::atomic<int32_t> unfinished_{0};
  std::atomic<int> followers_;
  std::atomic<bool> is_over_{false};
};

}  // namespace lowbit_for_ggml
