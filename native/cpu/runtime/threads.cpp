#include "cpu/runtime/threads.h"

#include <atomic>
#include <exception>

#include "cpu/runtime/float_environment.h"
#include "cpu/runtime/openmp.h"
#include "cpu/runtime/pool.h"

namespace sb {
namespace {

// Below this much work a thread, handing it over costs more than it saves.
constexpr double kCyclesPerThread = 12000;

std::atomic<int> configured_count{1};
std::atomic<bool> count_was_chosen{false};
thread_local bool hosted_call = false;
thread_local bool inside_task = false;

// The size of the framework's team if this call should run on it, or else 0.
int borrowed_team() {
  const int team = hosted_call ? openmp::team_size() : 0;
  return count_was_chosen && team != configured_count ? 0 : team;
}

}  // namespace

void set_thread_count(int count, bool chosen) {
  configured_count = count;
  count_was_chosen = chosen;
}

int thread_count() { return configured_count; }

HostedCall::HostedCall(bool hosted) { hosted_call = hosted; }
HostedCall::~HostedCall() { hosted_call = false; }

int threads_for(double cycles) {
  if (cycles < 2 * kCyclesPerThread || inside_task) return 1;
  const int team = borrowed_team();
  return static_cast<int>(std::min<double>(team > 0 ? team : thread_count(), cycles / kCyclesPerThread));
}

void run_tasks(int64_t count, int threads, FunctionRef<int64_t> task) {
  if (threads <= 1 || count <= 1) {
    for (int64_t i = 0; i < count; ++i) task(i);
    return;
  }
  std::atomic<bool> failed{false};
  std::exception_ptr failure;
  const auto guarded = [&](int64_t i) {
    const FloatEnvironment environment;
    inside_task = true;
    try {
      if (!failed) task(i);
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
    inside_task = false;
  };
  if (borrowed_team() > 1 && openmp::usable()) {
    openmp::run(count, guarded);
  } else {
    pool::run(count, threads, guarded);
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace sb
