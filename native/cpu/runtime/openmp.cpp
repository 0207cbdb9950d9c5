#include "cpu/runtime/openmp.h"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>
#include <memory>
#include <thread>

#include "cpu/runtime/float_environment.h"

namespace sb::openmp {
namespace {

void (*parallel)(void (*)(void*), void*, unsigned, unsigned) = nullptr;
int (*max_threads)() = nullptr;
int (*pause_all)(int) = nullptr;
std::atomic<bool> attached{false}, forked{false};
thread_local bool started_team = false;

template <class F>
void look_up(void* library, const char* name, F*& function) {
  function = reinterpret_cast<F*>(dlsym(library, name));
}

// A team that we started must not make the framework's own ops hang in the child, so it is let go first.
void before_fork() {
  constexpr int kSoftPause = 1;
  if (started_team && pause_all) pause_all(kSoftPause);
  started_team = false;
}

[[gnu::constructor]] void watch_forks() {
  pthread_atfork(before_fork, nullptr, [] { forked = true; });
}

struct Job {
  FunctionRef<int64_t> task;
  int64_t count;
  std::thread::id caller = std::this_thread::get_id();
  std::atomic<int64_t> next{1};
};

void drain(void* data) {
  Job& job = *static_cast<Job*>(data);
  if (std::this_thread::get_id() == job.caller) job.task(0);  // as the pool does
  for (int64_t i = job.next++; i < job.count; i = job.next++) job.task(i);
}

}  // namespace

void attach(const char* library_path) {
  void* library = attached ? nullptr : dlopen(library_path, RTLD_LAZY | RTLD_NOLOAD);
  if (!library) return;
  look_up(library, "GOMP_parallel", parallel);
  look_up(library, "omp_get_max_threads", max_threads);
  look_up(library, "omp_pause_resource_all", pause_all);
  attached = parallel && max_threads;
}

int team_size() { return attached ? max_threads() : 0; }

bool usable() { return !forked; }

void run(int64_t count, FunctionRef<int64_t> task) {
  started_team = true;
  Job job{task, count};
  parallel(drain, &job, 0, 0);  // always the whole team: resizing it would end and restart threads
}

void standardise_team(bool standard) {
  if (!attached || !usable()) return;
  const auto each = [](void* wanted) {
    thread_local std::unique_ptr<FloatEnvironment> environment;
    environment.reset();
    if (*static_cast<bool*>(wanted)) environment = std::make_unique<FloatEnvironment>();
  };
  started_team = true;
  parallel(each, &standard, 0, 0);
}

}  // namespace sb::openmp
