// Fills an array with the values of one stream, as docs/random.md defines them.
#pragma once

#include <cstdint>
#include <vector>

#include "drivers/view.h"

namespace sb {

// What the indices of one axis stand for: values[row * row_stride + index], or else the index itself.
struct Coordinates {
  const uint64_t* values = nullptr;
  int64_t row_stride = 0;

  [[nodiscard]] uint64_t at(int64_t row, int64_t index) const {
    return values ? values[row * row_stride + index] : static_cast<uint64_t>(index);
  }
};

struct Draw {
  uint64_t key, low, high;  // the counter starts from low + 2^64 high
  bool normal;
  std::vector<Coordinates> axes;
};

// `out` is dense, with an axis or more. uint32 and uint64 get words, and float32 and float64 get floats.
void draw(const Draw& stream, const View& out);

}  // namespace sb
