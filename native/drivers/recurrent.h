// One direction of one LSTM or GRU layer. Rows are independent, so each thread takes some through all steps.
#pragma once

#include <cstdint>
#include <vector>

#include "drivers/view.h"

namespace sb {

// The rows of one time step. Later steps never have more rows than earlier ones.
struct TimeStep {
  int64_t rows, x_offset, y_offset;
};

struct Recurrent {
  Cell cell;
  bool reverse;
  std::vector<TimeStep> steps;
  Matrix x, y;         // strides and widths; each step gives the offset and the rows
  Matrix w_x, w_h;     // [gates * hidden, inputs] and [gates * hidden, hidden], at most kBlockTerms wide
  const View* bias_x;  // either may be null
  const View* bias_h;
  Matrix h_in, c_in, h_out, c_out;  // [rows, hidden]; a GRU ignores the two c
};

void recurrent(const Recurrent& layer);

}  // namespace sb
