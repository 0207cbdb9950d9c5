// The threads of a block, as fibers. Each runs alone up to its next barrier, and their order turns round
// after every barrier and block. So a value that no barrier orders is read too early or too late.
#include <ucontext.h>

#include <csetjmp>
#include <memory>
#include <vector>

#include "machine.h"

EmulatedMachine emulated_machine;

namespace {

constexpr int kMostThreads = 1024, kStackBytes = 96 << 10;

// Once it has a stack, a fiber is switched by _longjmp, which unlike swapcontext makes no system call.
struct Fiber {
  std::jmp_buf start, waiting;
  std::unique_ptr<char[]> stack;
  int thread;
};

struct Block {
  const EmulatedKernel* kernel;
  const void* arguments;
  int64_t index;
  int started, finished;
  const char* fault;
};

Fiber fibers[kMostThreads];
Fiber* running;
std::vector<Fiber*> at_barrier;
std::jmp_buf scheduler;
Block block;

// A fiber whose thread ends without a barrier takes the next one.
void fiber_main() {
  if (_setjmp(running->start) == 0) _longjmp(scheduler, 1);
  while (block.started < emulated_machine.threads) {
    const int turn = block.started++;
    emulated_machine.thread = running->thread =
        block.index % 2 == 0 ? turn : emulated_machine.threads - 1 - turn;
    block.kernel->run_thread(block.arguments, block.index);
    ++block.finished;
  }
  _longjmp(scheduler, 1);
}

[[gnu::noinline]] void give_stack(Fiber& fiber) {
  ucontext_t context;
  getcontext(&context);
  fiber.stack = std::make_unique_for_overwrite<char[]>(kStackBytes);
  context.uc_stack = {.ss_sp = fiber.stack.get(), .ss_flags = 0, .ss_size = kStackBytes};
  makecontext(&context, fiber_main, 0);
  running = &fiber;
  if (_setjmp(scheduler) == 0) setcontext(&context);
}

[[gnu::noinline]] void switch_to(Fiber& fiber, std::jmp_buf& place) {
  running = &fiber;
  emulated_machine.thread = fiber.thread;
  if (_setjmp(scheduler) == 0) _longjmp(place, 1);
}

}  // namespace

void emulated_fault(const char* text) {
  block.fault = text;
  _longjmp(scheduler, 1);
}

void emulated_barrier() {
  at_barrier.push_back(running);
  if (_setjmp(running->waiting) == 0) _longjmp(scheduler, 1);
}

const char* run_block(const EmulatedKernel& kernel, const void* arguments, int64_t index, int threads) {
  block = {&kernel, arguments, index, 0, 0, nullptr};
  emulated_machine.threads = threads;
  emulated_machine.shared_in_use = 0;
  at_barrier.clear();
  for (Fiber* fiber = fibers; block.started < threads && !block.fault; ++fiber) {
    if (!fiber->stack) give_stack(*fiber);
    switch_to(*fiber, fiber->start);
  }
  static std::vector<Fiber*> released;
  while (!at_barrier.empty() && !block.fault) {
    if (block.finished > 0) return "a barrier that some threads never reach";
    released.assign(at_barrier.rbegin(), at_barrier.rend());
    at_barrier.clear();
    for (Fiber* fiber : released) {
      if (!block.fault) switch_to(*fiber, fiber->waiting);
    }
  }
  return block.fault;
}
