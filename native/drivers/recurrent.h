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
  const View* late_bias = nullptr;  // Keras's LSTM has only this one, added after the two products
  void* saved = nullptr;            // for the backward pass: saved_width() values for each row of each step
};

void recurrent(const Recurrent& layer);

// Each saved row starts with the h that entered the step.
constexpr int64_t saved_width(Cell cell, int64_t hidden) { return (cell == Cell::lstm ? 7 : 5) * hidden; }

// The pointers are to dense rows of the compute type. In dy, `saved` and the gates' gradients, the steps'
// rows follow each other in time order. dh and dc go in for the last state, and come out for the first.
struct RecurrentBackward {
  Cell cell;
  bool reverse;
  std::vector<int64_t> batch_sizes;
  int64_t rows;
  Matrix dy, w_h;
  const void* saved;
  void *dh, *dc, *d_from_x, *d_from_h;  // an LSTM fills only d_from_x, since the two are equal
};

void recurrent_backward(const RecurrentBackward& layer);

}  // namespace sb
