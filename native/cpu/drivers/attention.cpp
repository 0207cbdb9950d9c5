#include "cpu/drivers/attention.h"

#include <algorithm>
#include <cmath>

#include "cpu/drivers/attention_parts.h"
#include "cpu/drivers/product.h"
#include "cpu/drivers/rows.h"
#include "cpu/runtime/isa.h"
#include "cpu/runtime/scratch.h"
#include "cpu/runtime/threads.h"

namespace sb {
namespace {

// The attention weights of one head, for one block of queries at a time.
template <class T>
class Weights {
 public:
  Weights(const Kernels<T>& k, const Attention& a)
      : k_(k),
        a_(a),
        key_scale_(static_cast<T>(std::sqrt(std::abs(a.scale)))),
        query_scale_(a.scale < 0 ? -key_scale_ : key_scale_),
        depth_stride_(round_up(a.q.shape[3], k.lanes)),
        // An odd number of vectors, so that the rows do not share cache sets.
        stride_((ceil_div(a.k.shape[2], k.lanes) | 1) * k.lanes),
        queries_(query_block(a) * depth_stride_),
        weights_(query_block(a) * stride_),
        mask_row_(a.mask ? stride_ : 0) {}

  void compute(int64_t batch, int64_t head, int64_t start, int64_t count, T* log_sums) {
    const int64_t key_head = head / (a_.q.shape[1] / a_.k.shape[1]);
    // Keys that no query of the block sees would only add zeros to each chain and sum.
    const int64_t seen = a_.causal ? std::min(a_.k.shape[2], start + count) : a_.k.shape[2];
    keys = some_rows(head_of(a_.k, batch, key_head), 0, seen);
    values = some_rows(head_of(a_.v, batch, key_head), 0, seen);
    scaled_queries = dense_matrix(queries_.data(), count, keys.cols, depth_stride_);
    weights = dense_matrix(weights_.data(), count, seen, stride_);

    k_.pack(some_rows(head_of(a_.q, batch, head), start, count), queries_.data(), depth_stride_);
    update(k_, Binary::multiply, queries_.data(), &query_scale_, 0, count * depth_stride_);
    multiply_scaled(k_, scaled_queries, transposed(keys), key_scale_, weights);
    for (int64_t i = 0; i < count; ++i) {
      T* row = &weights_[i * stride_];
      const int64_t n = a_.causal ? std::min(seen, start + i + 1) : seen;
      if (a_.mask) add_mask(row, some_rows(head_of(*a_.mask, batch, head), start + i, 1), n);
      const RowStatistics<T> statistics = k_.softmax(row, row, n, Softmax::safe);
      std::fill(row + n, row + seen, T(0));
      if (!log_sums) continue;
      k_.unary[static_cast<int>(Unary::log)](&statistics.scale, log_sums + i, 1);
      log_sums[i] += statistics.centre;
    }
  }

  [[nodiscard]] T key_scale() const { return key_scale_; }
  [[nodiscard]] T query_scale() const { return query_scale_; }

  Matrix scaled_queries{}, keys{}, values{}, weights{};

 private:
  void add_mask(T* row, const Matrix& mask, int64_t n) const {
    if (mask.dtype == DType::boolean) {
      return k_.mask_scores(row, static_cast<const uint8_t*>(mask.data), mask.col_stride, n);
    }
    update(k_, Binary::add, row, read_row(k_, mask.data, mask.dtype, mask.col_stride, n, mask_row_.data()), 1,
           n);
  }

  const Kernels<T>& k_;
  const Attention& a_;
  T key_scale_, query_scale_;
  int64_t depth_stride_, stride_;
  Scratch<T> queries_, weights_, mask_row_;
};

}  // namespace

void attention(const Attention& a, const View& out, void* log_sums) {
  with_compute_type(out.dtype, [&]<class T>(T) {
    const Kernels<T>& k = kernels<T>();
    const int64_t heads = a.q.shape[1], queries = a.q.shape[2];
    const int64_t block = query_block(a), blocks = ceil_div(queries, block);
    parallel_for(a.q.shape[0] * heads * blocks, block_cycles(k, a, block), [&](int64_t begin, int64_t end) {
      Weights<T> w(k, a);
      for (int64_t i = begin; i < end; ++i) {
        const int64_t batch = i / blocks / heads, head = i / blocks % heads;
        const int64_t start = i % blocks * block, count = std::min(block, queries - start);
        w.compute(batch, head, start, count,
                  log_sums ? static_cast<T*>(log_sums) + i / blocks * queries + start : nullptr);
        multiply<T>(k, {w.weights, w.values, some_rows(head_of(out, batch, head), start, count)});
      }
    });
  });
}

void attention_backward(const Attention& a, const View& grad, const View& dq, const View& dk,
                        const View& dv) {
  with_compute_type(dq.dtype, [&]<class T>(T) {
    const Kernels<T>& k = kernels<T>();
    const int64_t heads = a.q.shape[1], queries = a.q.shape[2], keys = a.k.shape[2];
    const int64_t depth = a.q.shape[3], value_depth = a.v.shape[3], block = query_block(a);
    parallel_for(a.q.shape[0] * heads, 3 * block_cycles(k, a, queries), [&](int64_t begin, int64_t end) {
      Weights<T> w(k, a);
      const Scratch<T> d_scores(block * keys), d_queries(block * depth);
      const RunningProduct<T> d_keys(k, keys, depth), d_values(k, keys, value_depth);
      for (int64_t i = begin; i < end; ++i) {
        const int64_t batch = i / heads, head = i % heads;
        d_keys.clear();
        d_values.clear();
        for (int64_t start = 0; start < queries; start += block) {
          const int64_t count = std::min(block, queries - start);
          w.compute(batch, head, start, count, nullptr);
          const int64_t seen = w.keys.rows;
          const Matrix d_out = some_rows(head_of(grad, batch, head), start, count);
          const Matrix ds = dense_matrix(d_scores.data(), count, seen, seen);
          multiply<T>(k, {d_out, transposed(w.values), ds});
          softmax_backward(k, w.weights, d_scores.data());
          const Matrix d_scaled = dense_matrix(d_queries.data(), count, depth, depth);
          multiply_scaled(k, ds, w.keys, w.key_scale(), d_scaled);
          write_scaled(k, d_scaled, w.query_scale(), some_rows(head_of(dq, batch, head), start, count));
          d_keys.add(transposed(ds), w.scaled_queries);
          d_values.add(transposed(w.weights), d_out);
        }
        write_scaled(k, d_keys.finish(), w.key_scale(), head_of(dk, batch, head));
        write_scaled(k, d_values.finish(), T(1), head_of(dv, batch, head));
      }
    });
  });
}

}  // namespace sb
