// One time step of an LSTM or a GRU after its products, with a thread for each hidden unit of each row.
#pragma once

#include "cuda/kernels/storage.h"
#include "math/cells.h"

namespace sb::cuda {

template <class T>
struct CellPlace {
  int64_t row, unit, hidden;

  SB_INLINE CellPlace(const CellArguments& a, int64_t index)
      : row(quotient(index, a.hidden)), unit(index - row * a.hidden.size), hidden(a.hidden.size) {}

  // This unit's first value, among rows of `width`.
  [[nodiscard]] SB_INLINE T* in(void* rows, int64_t width) const {
    return rows ? static_cast<T*>(rows) + row * width + unit : nullptr;
  }
  [[nodiscard]] SB_INLINE int64_t in_y(const CellArguments& a) const {
    return row * a.y_row_step + unit * a.y_col_step;
  }
};

template <class T>
struct CellForward {
  using Arguments = CellArguments;
  static constexpr int kThreads = kBlockThreads;

  static SB_INLINE void run(const Arguments& a, int64_t block) {
    if (thread_in(block) >= a.count) return;
    const CellPlace<T> p(a, thread_in(block));
    const int64_t n = p.hidden, gates = gate_width(a.cell, n);
    const T* from_x = a.late_bias ? p.in(a.late_bias, 0) : p.in(a.from_x, gates);
    const T* from_h = p.in(a.from_h, gates);
    T *h = p.in(a.h, n), *c = p.in(a.c, n), *saved = p.in(a.saved, saved_width(a.cell, n));
    if (a.cell == Cell::lstm) {
      scalar::lstm_memory(from_x, from_h, h, c, n, a.dtype, saved, OneValue{});
      scalar::lstm_output(h, c, n, a.dtype, saved, OneValue{});
    } else if (a.cell == Cell::gru) {
      scalar::gru_step(from_x, from_h, h, n, a.dtype, saved, OneValue{});
    } else {
      scalar::blending_gru_step(from_x, from_h, h, n, a.dtype, OneValue{});
    }
    if (a.y.data) write(a.y, p.in_y(a), global(h));
  }
};

template <class T>
struct CellBackward {
  using Arguments = CellArguments;
  static constexpr int kThreads = kBlockThreads;

  static SB_INLINE void run(const Arguments& a, int64_t block) {
    if (thread_in(block) >= a.count) return;
    const CellPlace<T> p(a, thread_in(block));
    const int64_t n = p.hidden, gates = gate_width(a.cell, n);
    const T* saved = p.in(a.saved, saved_width(a.cell, n));
    T* dh = p.in(a.h, n);
    global(dh) += read<T>(a.y, p.in_y(a));
    if (a.cell == Cell::lstm) {
      scalar::lstm_step_backward(saved, dh, p.in(a.c, n), p.in(a.from_x, gates), n, OneValue{});
    } else {
      scalar::gru_step_backward(saved, dh, p.in(a.from_x, gates), p.in(a.from_h, gates), n, OneValue{});
    }
  }
};

}  // namespace sb::cuda
