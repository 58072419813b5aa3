// A lowbit_parallel_for for hosts whose threads are OpenMP's.
#include <atomic>

#include "lowbit/lowbit.h"

void lowbit_openmp_parallel_for(void* gomp_parallel, int32_t count,
                                void (*task)(void* task_data, int32_t i), void* task_data) {
  struct Job {
    void (*task)(void*, int32_t);
    void* data;
    int32_t count;
    std::atomic<int64_t> next;
  } job = {task, task_data, count, 0};
  const auto work = [](void* erased) {
    Job& own = *static_cast<Job*>(erased);
    for (int64_t i = own.next++; i < own.count; i = own.next++) own.task(own.data, int32_t(i));
  };
  if (gomp_parallel == nullptr) return work(&job);
  // The host's usual team, whatever the count: for a smaller one, libgomp ends the other threads.
  using Start = void (*)(void (*)(void*), void* data, unsigned threads, unsigned flags);
  reinterpret_cast<Start>(gomp_parallel)(work, &job, /*threads=*/0, /*flags=*/0);
}
