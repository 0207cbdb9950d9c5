#include "cpu/runtime/pool.h"

#include <pthread.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>

namespace sb::pool {
namespace {

// Long enough to bridge the Python code between two ops; waking a sleeping thread takes tens of microseconds.
constexpr std::chrono::microseconds kSpinTime{200};

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#else
  asm volatile("yield");
#endif
}

// Spins until ready() or until the time is up, and tells which.
template <class Ready>
bool spin_until(const Ready& ready) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int i = 0; i < 64; ++i) {
      if (ready()) return true;
      relax();
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

class Pool {
 public:
  bool try_run(int64_t count, int threads, FunctionRef<int64_t> task) {
    const std::unique_lock owner(owner_, std::try_to_lock);
    if (!owner) return false;
    grow(threads - 1);
    task_ = task;
    count_ = count;
    helpers_ = threads - 1;
    unfinished_ = count - 1;
    unclaimed_ = count - 1;
    if (sleepers_ > 0) {
      const std::scoped_lock lock(sleep_);
      wake_.notify_all();
    }
    task(0);  // always here, so that a repeated call finds its data in this core's cache
    drain();
    // Only tasks that have started are waited for, never a worker that is slow to wake.
    while (!spin_until([this] { return unfinished_ == 0; })) std::this_thread::yield();
    return true;
  }

 private:
  void grow(int workers) {
    try {
      for (; workers_ < workers; ++workers_) std::thread(&Pool::work, this, workers_).detach();
    } catch (const std::system_error&) {
      return;  // fewer threads give the same bits
    }
  }

  // A claim keeps the job alive, so task_ and count_ are read only after one succeeds.
  void drain() {
    for (int64_t left = unclaimed_; left > 0; left = unclaimed_) {
      if (!unclaimed_.compare_exchange_weak(left, left - 1)) continue;
      task_(count_ - left);
      --unfinished_;
    }
  }

  [[noreturn]] void work(int index) {
    const auto wanted = [&] { return unclaimed_ > 0 && index < helpers_; };
    for (;;) {
      if (!spin_until(wanted)) {
        std::unique_lock lock(sleep_);
        ++sleepers_;
        // After any wake-up, spin again: a job that is already over is usually followed by another.
        while (!wanted()) {
          wake_.wait(lock);
          if (index < helpers_) break;
        }
        --sleepers_;
      }
      if (wanted()) drain();
    }
  }

  std::mutex owner_, sleep_;
  std::condition_variable wake_;
  FunctionRef<int64_t> task_;
  int64_t count_ = 0;
  int workers_ = 0;
  std::atomic<int> helpers_{0}, sleepers_{0};
  std::atomic<int64_t> unclaimed_{0}, unfinished_{0};
};

// Never destroyed: workers outlive static destructors. A forked child has none of the threads and may hold
// locked mutexes, so it starts afresh.
Pool* instance = nullptr;
[[gnu::constructor]] void create() {
  instance = new Pool;
  pthread_atfork(nullptr, nullptr, [] { instance = new Pool; });
}

}  // namespace

void run(int64_t count, int threads, FunctionRef<int64_t> task) {
  if (instance->try_run(count, threads, task)) return;
  for (int64_t i = 0; i < count; ++i) task(i);
}

}  // namespace sb::pool
