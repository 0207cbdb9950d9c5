// The emulated GPU, as its kernels and its driver share it.
#pragma once

#include <cstdint>

extern "C" {
#pragma GCC visibility push(default)
// Ends the launch with an error.
[[noreturn]] void emulated_fault(const char* text);
void emulated_barrier();
#pragma GCC visibility pop
}

struct EmulatedKernel {
  int most_threads;
  void (*run_thread)(const void* arguments, int64_t block);
};

// An address on the device is the host's, with the number of its allocation in the high bits. So the host
// cannot read it, a kernel cannot read the host's, and each access has bounds.
struct EmulatedMachine {
  static constexpr int kTagShift = 48, kAllocations = 1 << 15;

  struct Allocation {
    uintptr_t start, end;
    int device;
  };

  int device, thread, threads;
  unsigned long shared_in_use;
  alignas(16) char shared[48 << 10];
  Allocation allocations[kAllocations];  // number 0 stays empty

  [[nodiscard]] void* find(const void* address, uintptr_t bytes) const {
    const auto tagged = reinterpret_cast<uintptr_t>(address), place = tagged & ((1UL << kTagShift) - 1);
    const Allocation& owner = allocations[tagged >> kTagShift & (kAllocations - 1)];
    const bool inside = place >= owner.start && place + bytes <= owner.end && owner.device == device;
    return inside ? reinterpret_cast<void*>(place) : nullptr;  // NOLINT(performance-no-int-to-ptr)
  }

  [[nodiscard]] void* reach(const void* address, uintptr_t bytes, uintptr_t alignment) const {
    void* place = find(address, bytes);
    if (!place) emulated_fault("an access outside this GPU's memory");
    if (reinterpret_cast<uintptr_t>(place) % alignment != 0) emulated_fault("a misaligned access");
    return place;
  }
};

extern "C" [[gnu::visibility("default")]] EmulatedMachine emulated_machine;

// Runs each thread of one block. Gives null, or the text of a fault.
const char* run_block(const EmulatedKernel& kernel, const void* arguments, int64_t block, int threads);
