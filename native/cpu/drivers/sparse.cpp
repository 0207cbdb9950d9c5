#include "cpu/drivers/sparse.h"

#include <algorithm>
#include <span>
#include <vector>

#include "base/errors.h"
#include "cpu/kernels/sparse.h"
#include "cpu/runtime/isa.h"
#include "cpu/runtime/scratch.h"
#include "cpu/runtime/threads.h"

namespace sb {
namespace {

template <class T>
using Terms = std::span<SparseTerm<T>>;

// A copy of what a view says, which the compiler can keep in registers while terms are stored.
struct Indices {
  explicit Indices(const View& view)
      : data(view.data), stride(view.strides[0]), is_narrow(view.dtype == DType::int32) {}
  int64_t operator[](int64_t i) const {
    return is_narrow ? static_cast<const int32_t*>(data)[i * stride]
                     : static_cast<const int64_t*>(data)[i * stride];
  }
  const void* data;
  int64_t stride;
  bool is_narrow;
};

template <class T>
Terms<T> sorted_and_merged(Terms<T> terms) {
  std::ranges::stable_sort(terms, {}, &SparseTerm<T>::place);
  size_t last = 0;
  for (const SparseTerm<T>& term : terms.subspan(1)) {
    if (term.place == terms[last].place) {
      terms[last].value += term.value;
    } else {
      terms[++last] = term;
    }
  }
  return terms.first(last + 1);
}

[[noreturn]] void fail_at(int64_t place, int64_t depth) {
  fail_index("a sparse row of ", depth, " columns has column ", place);
}

// One term for each place, ascending. They are kept in `space`.
template <class T>
Terms<T> read_terms(const View& places, const View& values, int64_t start, int64_t end, int64_t depth,
                    std::vector<SparseTerm<T>>& space) {
  if (end <= start) return {};
  if (start < 0 || end > places.shape[0]) {
    fail_index("a sparse row goes from term ", start, " to ", end, ", of ", places.shape[0]);
  }
  if (std::ssize(space) < end - start) space.resize(end - start);
  const Terms<T> terms(space.data(), end - start);
  const Indices place_at(places);
  const T* const stored = static_cast<const T*>(values.data);
  const int64_t step = values.strides[0];
  bool ascends = true;
  int64_t before = -1;
  for (int64_t i = start; i < end; ++i) {
    const int64_t place = place_at[i];
    if (place < 0 || place >= depth) fail_at(place, depth);
    terms[i - start] = {place, stored[i * step]};
    ascends &= place > before;
    before = place;
  }
  return ascends ? terms : sorted_and_merged(terms);
}

// For at most kSparseStrip columns.
template <class T>
void add_blocks(SparseProduct<T> multiply, Terms<T> terms, const T* b, int64_t stride, T* y, int64_t n) {
  if (terms.empty() || terms.back().place < kBlockTerms) {
    return multiply(terms.data(), std::ssize(terms), b, stride, y, n);
  }
  double totals[kSparseStrip];
  std::fill_n(totals, n, 0.0);
  while (!terms.empty()) {
    const int64_t next = round_up(terms.front().place + 1, kBlockTerms);
    const int64_t count = std::ranges::lower_bound(terms, next, {}, &SparseTerm<T>::place) - terms.begin();
    multiply(terms.data(), count, b, stride, y, n);
    for (int64_t j = 0; j < n; ++j) totals[j] += y[j];
    terms = terms.subspan(count);
  }
  for (int64_t j = 0; j < n; ++j) y[j] = static_cast<T>(totals[j]);
}

template <class T>
void multiply_rows(SparseProduct<T> multiply, const View& starts, const View& ends, const View& places,
                   const View& values, const View& b, const View& out) {
  const int64_t rows = out.shape[0], cols = out.shape[1], depth = b.shape[0];
  const bool is_strided = cols > 1 && depth > 0 && b.strides[1] != 1;
  const Scratch<T> copy(is_strided ? depth * cols : 0);
  if (is_strided) kernels<T>().read_matrix(b.matrix(), copy.data(), cols);
  const T* weights = is_strided ? copy.data() : static_cast<const T*>(b.data);
  const int64_t stride = is_strided ? cols : b.strides[0];

  const int64_t cycles = (4 + places.shape[0] / rows) * (6 + cols / 2);
  parallel_for(rows, static_cast<double>(cycles), [&](int64_t begin, int64_t end) {
    std::vector<SparseTerm<T>> space;
    for (int64_t i = begin; i < end; ++i) {
      const Terms<T> terms = read_terms(places, values, Indices(starts)[i], Indices(ends)[i], depth, space);
      T* const y = static_cast<T*>(out.data) + i * cols;
      for (int64_t j = 0; j < cols; j += kSparseStrip) {
        const T* strip = terms.empty() ? nullptr : weights + j;  // an empty b may have no address
        add_blocks(multiply, terms, strip, stride, y + j, std::min(kSparseStrip, cols - j));
      }
    }
  });
}

}  // namespace

void sparse_matmul(const View& starts, const View& ends, const View& places, const View& values,
                   const View& b, const View& out) {
  if (out.size() == 0) return;
  const SparseKernels& k = sparse_kernels();
  out.dtype == DType::float64 ? multiply_rows(k.f64, starts, ends, places, values, b, out)
                              : multiply_rows(k.f32, starts, ends, places, values, b, out);
}

}  // namespace sb
