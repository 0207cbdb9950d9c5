#include "cpu/drivers/dot.h"

#include <algorithm>

#include "cpu/drivers/rows.h"
#include "cpu/runtime/isa.h"
#include "cpu/runtime/scratch.h"
#include "cpu/runtime/threads.h"

namespace sb {
namespace {

constexpr int64_t kPieceTerms = 1024;  // of one block, converted at a time
static_assert(kPieceTerms % kDotStep == 0);

// kPieceTerms values of a row from `first` on. Zeros follow its end, and change no chain.
template <class T>
const T* read_piece(const Kernels<T>& k, const Matrix& row, int64_t first, T* buffer) {
  const int64_t n = std::clamp<int64_t>(row.cols - first, 0, kPieceTerms);
  if (n == kPieceTerms) return read_row(k, element(row, 0, first), row.dtype, row.col_stride, n, buffer);
  if (n > 0) k.read(element(row, 0, first), row.dtype, row.col_stride, buffer, n);
  // Pieces come in order, so the buffer is all zeros from the second piece past the end.
  if (first < row.cols + 2 * kPieceTerms) std::fill(buffer + n, buffer + kPieceTerms, T(0));
  return buffer;
}

// The products of up to kDotBlocks blocks, from block `first` of the rows a and b.
template <class T>
void multiply_blocks(const Kernels<T>& k, const Matrix& a, const Matrix& b, int64_t first, int64_t count,
                     T* products) {
  const Scratch<T> buffers(2 * kDotBlocks * kPieceTerms);
  T chains[kDotBlocks * kChains] = {}, results[kDotBlocks];
  const T *left[kDotBlocks], *right[kDotBlocks];
  for (int64_t done = 0; done < std::min(kBlockTerms, a.cols - first * kBlockTerms); done += kPieceTerms) {
    for (int64_t i = 0; i < kDotBlocks; ++i) {
      const int64_t term = (first + i) * kBlockTerms + done;
      left[i] = i < count ? read_piece(k, a, term, &buffers[2 * i * kPieceTerms]) : left[0];
      right[i] = i < count ? read_piece(k, b, term, &buffers[(2 * i + 1) * kPieceTerms]) : right[0];
    }
    k.dot_blocks(left, right, kPieceTerms, chains, results);
  }
  std::copy_n(results, count, products);
}

template <class T>
T long_dot(const Kernels<T>& k, const Matrix& a, const Matrix& b) {
  const int64_t blocks = ceil_div(a.cols, kBlockTerms);
  const Scratch<T> products(blocks);
  const int threads = threads_for(static_cast<double>(a.cols));
  const int64_t each = std::min<int64_t>(kDotBlocks, ceil_div(blocks, threads));
  parallel_for(ceil_div(blocks, each), static_cast<double>(each * kBlockTerms),
               [&](int64_t begin, int64_t end) {
                 for (int64_t first = begin * each; first < end * each; first += each) {
                   multiply_blocks(k, a, b, first, std::min(each, blocks - first), &products[first]);
                 }
               });
  double total = 0;
  for (int64_t i = 0; i < blocks; ++i) total += products[i];
  return static_cast<T>(total) + T(0);
}

}  // namespace

bool try_long_dots(const View& a, const View& b, const View* bias, const View& out, DType precision) {
  if (a.shape[-1] <= kBlockTerms || out.shape[-2] != 1 || out.shape[-1] != 1) return false;
  Loop<3> batches;
  for (int axis = 0; axis < out.ndim() - 2; ++axis) {
    batches.add_axis(out.shape[axis], {out.strides[axis], a.strides[axis], b.strides[axis]});
  }
  with_compute_type(precision, [&]<class T>(T) {
    const Kernels<T>& k = kernels<T>();
    T bias_buffer = 0;
    const T* addend = read_vector(k, bias, &bias_buffer);
    const auto run = [&](int64_t begin, int64_t end) {
      batches.for_each(begin, end, [&](int64_t, const auto& at) {
        T result = long_dot(k, a.matrix(at[1]), transposed(b.matrix(at[2])));
        if (addend) {
          k.round(&result, out.dtype, 1);
          result += *addend;
        }
        k.write(&result, out.at(at[0]), out.dtype, 1, 1);
      });
    };
    const auto cycles = static_cast<double>(a.shape[-1]);
    if (batches.count() < int64_t{2} * threads_for(cycles) - 1) return run(0, batches.count());
    parallel_for(batches.count(), cycles, run);
  });
  return true;
}

}  // namespace sb
