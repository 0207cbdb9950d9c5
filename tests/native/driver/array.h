// An array whose values depend on a seed and on their indices, and not on the layout or the CPU.
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "base/view.h"

namespace sb::test {

class Array : public View {
 public:
  // `fill` is blank (all bits set), tame (from 1/16 to 2 in size), wild (any value), or for integers, odd
  // or a bound. A true boolean may be the byte 2.
  // An array is followed by an unreadable page, unless it is `on_heap`, where sanitizers can watch it.
  Array(DType type, const Dims& sizes, const Dims& steps, const std::string& fill, uint64_t seed,
        bool on_heap);

  // The bits of the values in row-major order, with all NaNs made one: in hex, or else a hash of them.
  [[nodiscard]] std::string describe(bool in_full) const;

  // Whether nothing was written between the elements. Erases the values.
  bool gaps_are_untouched();

 private:
  std::shared_ptr<unsigned char> memory_;
  size_t bytes_ = 0;
};

}  // namespace sb::test
