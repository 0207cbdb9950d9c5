// Round to nearest, subnormals on, no traps, for as long as the object lives. Frameworks change these
// per thread: TensorFlow flushes subnormals even inside callbacks.
#pragma once

#include <cstdint>

namespace sb {

class FloatEnvironment {
 public:
  FloatEnvironment() : found_(get()) {
    if (changed()) set(kStandard);
  }
  ~FloatEnvironment() {
    if (changed()) set(found_);
  }
  FloatEnvironment(const FloatEnvironment&) = delete;
  FloatEnvironment& operator=(const FloatEnvironment&) = delete;

  [[nodiscard]] bool changed() const { return (found_ & ~kStatusFlags) != kStandard; }
  static bool is_standard() { return (get() & ~kStatusFlags) == kStandard; }

 private:
#if defined(__x86_64__)
  using State = uint32_t;
  static constexpr State kStandard = 0x1f80, kStatusFlags = 0x3f;
  static State get() { return __builtin_ia32_stmxcsr(); }
  static void set(State state) { asm volatile("ldmxcsr %0" : : "m"(state) : "memory"); }
#elif defined(__aarch64__)
  using State = uint64_t;
  static constexpr State kStandard = 0, kStatusFlags = 0;
  static State get() {
    State state = 0;
    asm volatile("mrs %0, fpcr" : "=r"(state));
    return state;
  }
  static void set(State state) { asm volatile("msr fpcr, %0" : : "r"(state) : "memory"); }
#else
#error "samebits supports x86-64 and AArch64"
#endif
  State found_;
};

}  // namespace sb
