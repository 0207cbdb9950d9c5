// The arguments of the drivers that take many. Every device has a driver for each.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "base/view.h"

namespace sb {

// q is [batch, heads, queries, depth]. k and v are [batch, key heads, keys, *], and heads is a multiple of
// key heads. The mask is null or [batch, heads, queries, keys]: true keeps a key, and a number is added.
struct Attention {
  View q, k, v;
  const View* mask;
  bool causal;  // query i sees keys 0 to i
  double scale;
};

constexpr int kSpatialAxes = 3;

// Output i reads position i * stride + tap * dilation - padding of an input that has `spread - 1` zeros
// between its values and zeros all around. Spreading gives transposed convolutions and input gradients.
struct ConvolutionAxis {
  int64_t taps = 1, stride = 1, dilation = 1, padding = 0, spread = 1;
};

using Windows = std::array<std::vector<Window>, 3>;

struct Norm {
  double eps;
  const View* weight;  // one-dimensional or null, as is the bias
  const View* bias;
  void* centres;  // null, or one value of the compute type for each row, as are the scales
  void* scales;
};

struct Panels;

// The rows of one time step. Later steps never have more rows than earlier ones.
struct TimeStep {
  int64_t rows, x_offset, y_offset;
};

struct Recurrent {
  Cell cell;
  bool reverse;
  std::vector<TimeStep> steps;
  Matrix x, y;         // strides and widths; each step gives the offset and the rows. y may have no data.
  Matrix w_x, w_h;     // [gates * hidden, inputs] and [gates * hidden, hidden], at most kBlockTerms wide
  const View* bias_x;  // either may be null
  const View* bias_h;
  Matrix h_in, c_in, h_out, c_out;  // [rows, hidden]; a GRU ignores the two c
  const View* late_bias = nullptr;  // Keras's LSTM has only this one, added after the two products
  void* saved = nullptr;            // for the backward pass: saved_width() values for each row of each step
  const Panels *packed_x = nullptr, *packed_h = nullptr;  // on the CPU, in the place of a weight's values
};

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

}  // namespace sb
