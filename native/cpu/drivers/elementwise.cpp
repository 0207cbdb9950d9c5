#include "cpu/drivers/elementwise.h"

#include "cpu/drivers/rows.h"
#include "cpu/drivers/runs.h"
#include "cpu/runtime/isa.h"

namespace sb {

void unary(Unary op, const View& x, const View& out) {
  with_compute_type(out.dtype, [&]<class T>(T) {
    const Kernels<T>& k = kernels<T>();
    const auto kernel = k.unary[static_cast<int>(op)];
    const double cycles = op < Unary::exp ? kArithmeticCycles : kMathCycles;
    for_each_run<2>({&out, &x}, cycles, [&](int64_t n, const auto& at, const auto& steps) {
      alignas(64) T buffer[kRun];
      const T* values = read_row(k, x.at(at[1]), x.dtype, steps[1], n, buffer);
      write_row(k, out.at(at[0]), out.dtype, steps[0], n, buffer, [&](T* y) { kernel(values, y, n); });
    });
  });
}

void binary(Binary op, const View& a, const View& b, const View& out) {
  with_compute_type(out.dtype, [&]<class T>(T) {
    const Kernels<T>& k = kernels<T>();
    const auto kernel = k.binary[static_cast<int>(op)];
    const double cycles = op < Binary::pow ? kArithmeticCycles : 4 * kMathCycles;
    for_each_run<3>({&out, &a, &b}, cycles, [&](int64_t n, const auto& at, const auto& steps) {
      alignas(64) T a_buffer[kRun], b_buffer[kRun];
      const T* left = read_row(k, a.at(at[1]), a.dtype, steps[1], steps[1] ? n : 1, a_buffer);
      const T* right = read_row(k, b.at(at[2]), b.dtype, steps[2], steps[2] ? n : 1, b_buffer);
      write_row(k, out.at(at[0]), out.dtype, steps[0], n, a_buffer,
                [&](T* y) { kernel(left, steps[1] != 0, right, steps[2] != 0, y, n); });
    });
  });
}

}  // namespace sb
