// Parallel loops. Threads decide only who computes an output, never how.
#pragma once

#include <algorithm>
#include <cstdint>

#include "base/function_ref.h"

namespace sb {

constexpr int kMaxThreads = 1024;

// Unless the count was `chosen` by the user, calls on a framework's tensors follow the framework's count.
void set_thread_count(int count, bool chosen);
int thread_count();

// Marks the calls that this thread makes on behalf of a framework with an OpenMP team (see openmp.h).
class HostedCall {
 public:
  explicit HostedCall(bool hosted);
  ~HostedCall();
  HostedCall(const HostedCall&) = delete;
  HostedCall& operator=(const HostedCall&) = delete;
};

// How many threads are worth using for `cycles` of work. Always 1 inside a parallel loop.
int threads_for(double cycles);

// Runs task(0) to task(count - 1), each once, and rethrows the first exception.
void run_tasks(int64_t count, int threads, FunctionRef<int64_t> task);

// Cuts [0, count) into ranges for body(begin, end). `cycles` is the rough cost of one item.
template <class Body>
void parallel_for(int64_t count, double cycles, const Body& body) {
  if (count <= 0) return;
  const double total = static_cast<double>(count) * cycles;
  const int threads = count > 1 ? threads_for(total) : 1;
  if (threads == 1) return body(int64_t{0}, count);
  // Long loops get spare ranges, so that one delayed thread does not hold up the rest.
  const int64_t ranges = std::min<int64_t>(count, total > 1e6 * threads ? 4 * threads : threads);
  const auto start = [=](int64_t i) { return count / ranges * i + std::min(i, count % ranges); };
  run_tasks(ranges, threads, [&](int64_t i) { body(start(i), start(i + 1)); });
}

}  // namespace sb
