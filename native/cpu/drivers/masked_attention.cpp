// Attention in which each query has only the keys that it sees.
//
// The keys that no query of a block sees are dropped first. Most queries then see one stretch of the rest,
// and zeros around a product's terms change nothing, so the block still shares its products. A query with a
// gap of its own, or one that a masked NaN has reached, gets a product to itself.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>
#include <vector>

#include "cpu/drivers/attention.h"
#include "cpu/drivers/attention_parts.h"
#include "cpu/drivers/blocking.h"
#include "cpu/runtime/isa.h"
#include "cpu/runtime/threads.h"

namespace sb {
namespace {

using Runs = std::span<const Range>;

// Appends each stretch of ones among n flags.
void find_runs(const uint8_t* flags, int64_t n, std::vector<Range>& runs) {
  const auto next = [&](int value, int64_t from) {
    const void* found = from < n ? std::memchr(flags + from, value, n - from) : nullptr;
    return found ? static_cast<const uint8_t*>(found) - flags : n;
  };
  for (int64_t start = next(1, 0); start < n;) {
    const int64_t end = next(0, start);
    runs.push_back({start, end - start});
    start = next(1, end);
  }
}

int64_t size_of_all(Runs runs) {
  int64_t total = 0;
  for (const Range& run : runs) total += run.size;
  return total;
}

// These rows of m, next to each other. They are copied to `room` unless they are so already.
template <class T>
Matrix rows_together(const Kernels<T>& k, const Matrix& m, Runs runs, T* room) {
  if (runs.size() < 2) return runs.empty() ? some_rows(m, 0, 0) : some_rows(m, runs[0].start, runs[0].size);
  int64_t count = 0;
  for (const Range& run : runs) {
    k.read_matrix(some_rows(m, run.start, run.size), room + count * m.cols, m.cols);
    count += run.size;
  }
  return dense_matrix(room, count, m.cols, m.cols);
}

template <class T>
void close_gaps(const T* row, Runs runs, T* to) {
  for (const Range& run : runs) to = std::copy_n(row + run.start, run.size, to);
}

// Changes the values in the runs as one dense row, by change(values, count), and sets all others to 0.
template <class T, class Change>
void change_runs(T* row, int64_t width, Runs runs, const Change& change) {
  if (runs.size() == 1) {
    change(row + runs[0].start, runs[0].size);
  } else if (!runs.empty()) {
    const int64_t count = size_of_all(runs);
    const Scratch<T> together(count);
    close_gaps(row, runs, together.data());
    change(together.data(), count);
    const T* from = together.data();
    for (const Range& run : runs) {
      std::copy_n(from, run.size, row + run.start);
      from += run.size;
    }
  }
  int64_t done = 0;
  for (const Range& run : runs) {
    std::fill(row + done, row + run.start, T(0));
    done = run.start + run.size;
  }
  std::fill(row + done, row + width, T(0));
}

// Whether m * scale is finite. It may say no of huge values too.
template <class T>
bool is_finite(const Kernels<T>& k, const Matrix& m, T scale) {
  const Scratch<T> row(m.cols);
  for (int64_t i = 0; i < m.rows; ++i) {
    k.read(element(m, i, 0), m.dtype, m.col_stride, row.data(), m.cols);
    update(k, Binary::multiply, row.data(), &scale, 0, m.cols);
    if (!std::isfinite(k.sum(row.data(), m.cols, Term::value, 0))) return false;
  }
  return true;
}

// One head, a block of queries at a time. Call start, read_mask and drop_unseen_keys, and then weigh.
template <class T>
class Head {
 public:
  Head(const Kernels<T>& k, const Attention& a, double cutoff)
      : key_scale(static_cast<T>(std::sqrt(std::abs(a.scale)))),
        query_scale(a.scale < 0 ? -key_scale : key_scale),
        k_(k),
        a_(a),
        cutoff_(static_cast<T>(cutoff)),
        length_(a.k.shape[2]),
        depth_stride_(round_up(a.q.shape[3], k.lanes)),
        queries_(query_block(a) * depth_stride_),
        weights_(query_block(a) * stride_for(length_)),
        mask_row_(a.mask ? length_ : 0),
        keys_(a.mask ? length_ * a.k.shape[3] : 0),
        values_(a.mask ? length_ * a.v.shape[3] : 0),
        flags_(length_),
        is_seen_(length_) {}

  void start(int64_t batch, int64_t head, bool keeps_all_keys = false) {
    batch_ = batch, head_ = head;
    std::fill_n(is_seen_.data(), length_, keeps_all_keys ? 1 : 0);
  }

  // Finds the keys that each of these queries sees.
  void read_mask(Range queries) {
    block_ = queries;
    runs_.clear();
    first_runs_.assign(1, 0);
    for (int64_t i = queries.start; i < queries.start + queries.size; ++i) {
      const int64_t n = a_.causal ? std::min(length_, i + 1) : length_;
      uint8_t *flags = flags_.data(), *is_seen = is_seen_.data();
      read_flags(i, n, flags);
      find_runs(flags, n, runs_);
      first_runs_.push_back(runs_.size());
      for (int64_t j = 0; j < n; ++j) is_seen[j] |= flags[j];
    }
  }

  // Keeps those that a query has seen since `start`.
  void drop_unseen_keys() {
    const int64_t key_head = head_ / (a_.q.shape[1] / a_.k.shape[1]);
    seen.clear();
    find_runs(is_seen_.data(), length_, seen);
    keys = rows_together(k_, head_of(a_.k, batch_, key_head), seen, keys_.data());
    values = rows_together(k_, head_of(a_.v, batch_, key_head), seen, values_.data());
  }

  // Fills `weights` for the queries of the last read_mask. It has at least `least_width` columns.
  void weigh(int64_t least_width = 0) {
    const int64_t count = block_.size, width = std::max(find_columns(), least_width);
    scaled_queries = dense_matrix(queries_.data(), count, keys.cols, depth_stride_);
    weights = dense_matrix(weights_.data(), count, width, stride_for(width));
    k_.pack(some_rows(head_of(a_.q, batch_, head_), block_.start, count), queries_.data(), depth_stride_);
    update(k_, Binary::multiply, queries_.data(), &query_scale, 0, count * depth_stride_);
    multiply_scaled(k_, scaled_queries, transposed(some_rows(keys, 0, width)), key_scale, weights);
    for (int64_t i = 0; i < count; ++i) {
      change_runs(row_of(weights, i), width, columns_of(i), [&](T* scores, int64_t n) {
        if (a_.mask && a_.mask->dtype != DType::boolean) add_mask(i, scores);
        k_.softmax(scores, scores, n, Softmax::safe);
      });
    }
  }

  // Turns the gradient of `weights` into that of the scores, in place.
  void undo_softmax(const Matrix& gradient) const {
    const Scratch<T> p(weights.cols);
    for (int64_t i = 0; i < weights.rows; ++i) {
      close_gaps(row_of(weights, i), columns_of(i), p.data());
      change_runs(row_of(gradient, i), weights.cols, columns_of(i),
                  [&](T* dp, int64_t n) { softmax_backward(k_, dense_matrix(p.data(), 1, n, n), dp); });
    }
  }

  // c = a (b * scale), each row over its own keys. a is shaped and zeroed as `weights`; c has dense rows of
  // T.
  void multiply_seen(const Matrix& a, const Matrix& b, T scale, const Matrix& c) const {
    const auto product = [&](const Matrix& left, const Matrix& right, const Matrix& result) {
      if (scale == 1) return multiply<T>(k_, {left, right, result});
      multiply_scaled(k_, left, right, scale, result);
    };
    bool shared = false;
    for (int64_t i = 0; i < a.rows; ++i) shared = shared || can_share(i);
    if (shared) product(a, some_rows(b, 0, a.cols), c);
    for (int64_t i = 0; i < a.rows; ++i) {
      const Runs columns = columns_of(i);
      const int64_t count = size_of_all(columns);
      T* result = row_of(c, i);
      if (can_share(i) && (count == a.cols || !std::isnan(k_.sum(result, c.cols, Term::value, 0)))) continue;
      const Scratch<T> terms(count), room(count * b.cols);
      close_gaps(row_of(a, i), columns, terms.data());
      product(dense_matrix(terms.data(), 1, count, count), rows_together(k_, b, columns, room.data()),
              some_rows(c, i, 1));
    }
  }

  T key_scale, query_scale;
  std::vector<Range> seen;  // where the rows of `keys` and `values` come from
  Matrix keys{}, values{}, scaled_queries{}, weights{};

 private:
  static T* row_of(const Matrix& m, int64_t i) { return static_cast<T*>(element(m, i, 0)); }

  // An odd number of vectors, so that the rows do not share cache sets.
  [[nodiscard]] int64_t stride_for(int64_t width) const { return (ceil_div(width, k_.lanes) | 1) * k_.lanes; }

  [[nodiscard]] Matrix mask_of(int64_t query) const {
    return some_rows(head_of(*a_.mask, batch_, head_), query, 1);
  }

  void read_flags(int64_t query, int64_t n, uint8_t* __restrict flags) const {
    if (!a_.mask) return void(std::fill_n(flags, n, 1));
    const Matrix mask = mask_of(query);
    if (mask.dtype != DType::boolean) {
      const T *row = read_row(k_, mask.data, mask.dtype, mask.col_stride, n, mask_row_.data()),
              cutoff = cutoff_;
      for (int64_t j = 0; j < n; ++j) flags[j] = !(row[j] <= cutoff);  // a NaN is seen
    } else if (const auto* row = static_cast<const uint8_t*>(mask.data); mask.col_stride == 1) {
      for (int64_t j = 0; j < n; ++j) flags[j] = row[j] != 0;
    } else {
      for (int64_t j = 0; j < n; ++j) flags[j] = row[j * mask.col_stride] != 0;
    }
  }

  void add_mask(int64_t i, T* scores) const {
    const Matrix mask = mask_of(block_.start + i);
    for (const Range& run : runs_of(i)) {
      const T* numbers =
          read_row(k_, element(mask, 0, run.start), mask.dtype, mask.col_stride, run.size, mask_row_.data());
      update(k_, Binary::add, scores, numbers, 1, run.size);
      scores += run.size;
    }
  }

  // Finds each query's runs among the keys that are left, and gives the end of the last.
  int64_t find_columns() {
    columns_.clear();
    first_columns_.assign(1, 0);
    int64_t width = 0;
    for (int64_t i = 0; i < block_.size; ++i) {
      auto around = seen.begin();
      int64_t before = 0, end = -1;
      for (const Range& run : runs_of(i)) {
        for (; around->start + around->size <= run.start; ++around) before += around->size;
        const int64_t start = before + run.start - around->start;
        if (start != end) columns_.push_back({start, 0});
        columns_.back().size += run.size;
        end = start + run.size;
      }
      width = std::max(width, end);
      first_columns_.push_back(columns_.size());
    }
    return width;
  }

  [[nodiscard]] Runs runs_of(int64_t i) const {
    return Runs(runs_).subspan(first_runs_[i], first_runs_[i + 1] - first_runs_[i]);
  }
  [[nodiscard]] Runs columns_of(int64_t i) const {
    return Runs(columns_).subspan(first_columns_[i], first_columns_[i + 1] - first_columns_[i]);
  }

  // Zeros in front of a very long product would move the ends of its blocks.
  [[nodiscard]] bool can_share(int64_t i) const {
    const Runs columns = columns_of(i);
    if (columns.size() != 1) return columns.empty();
    return columns[0].start == 0 || columns[0].start + columns[0].size <= kBlockTerms;
  }

  const Kernels<T>& k_;
  const Attention& a_;
  T cutoff_;
  int64_t length_, depth_stride_, batch_ = 0, head_ = 0;
  Range block_{};
  Scratch<T> queries_, weights_, mask_row_, keys_, values_;
  Scratch<uint8_t> flags_, is_seen_;
  // Each query's keys: by position, and by column of `weights`. A query's runs start at its entry in first_*.
  std::vector<Range> runs_, columns_;
  std::vector<size_t> first_runs_, first_columns_;
};

// Writes the rows of `from`, times the scale, to these rows of `to`, and zeros to the others.
template <class T>
void write_runs(const Kernels<T>& k, const Matrix& from, T scale, Runs runs, const Matrix& to) {
  const Scratch<T> zeros(to.cols);
  std::fill_n(zeros.data(), to.cols, T(0));
  int64_t taken = 0, done = 0;
  const auto clear_up_to = [&](int64_t end) {
    write_scaled(k, dense_matrix(zeros.data(), end - done, to.cols, 0), scale,
                 some_rows(to, done, end - done));
  };
  for (const Range& run : runs) {
    clear_up_to(run.start);
    write_scaled(k, some_rows(from, taken, run.size), scale, some_rows(to, run.start, run.size));
    taken += run.size, done = run.start + run.size;
  }
  clear_up_to(to.rows);
}

}  // namespace

void masked_attention(const Attention& a, double cutoff, const View& out) {
  with_compute_type(out.dtype, [&]<class T>(T) {
    const Kernels<T>& k = kernels<T>();
    const int64_t heads = a.q.shape[1], queries = a.q.shape[2], depth = a.v.shape[3];
    const int64_t block = query_block(a), blocks = ceil_div(queries, block);
    parallel_for(a.q.shape[0] * heads * blocks, block_cycles(k, a, block), [&](int64_t begin, int64_t end) {
      Head<T> h(k, a, cutoff);
      const Scratch<T> results(block * depth);
      for (int64_t i = begin; i < end; ++i) {
        const int64_t batch = i / blocks / heads, head = i / blocks % heads;
        const int64_t start = i % blocks * block, count = std::min(block, queries - start);
        h.start(batch, head);
        h.read_mask({start, count});
        h.drop_unseen_keys();
        h.weigh();
        const Matrix result = dense_matrix(results.data(), count, depth, depth);
        h.multiply_seen(h.weights, h.values, 1, result);
        write_scaled(k, result, T(1), some_rows(head_of(out, batch, head), start, count));
      }
    });
  });
}

void masked_attention_backward(const Attention& a, double cutoff, const View& grad, const View& dq,
                               const View& dk, const View& dv) {
  with_compute_type(dq.dtype, [&]<class T>(T) {
    const Kernels<T>& k = kernels<T>();
    const int64_t heads = a.q.shape[1], queries = a.q.shape[2], keys = a.k.shape[2];
    const int64_t depth = a.q.shape[3], value_depth = a.v.shape[3], block = query_block(a);
    parallel_for(a.q.shape[0] * heads, 3 * block_cycles(k, a, queries), [&](int64_t begin, int64_t end) {
      Head<T> h(k, a, cutoff);
      const Scratch<T> d_scores(block * keys), d_queries(block * depth);
      for (int64_t i = begin; i < end; ++i) {
        const int64_t batch = i / heads, head = i % heads;
        // A key's gradients have a term for every query. Those with a zero can go only if the rest is finite.
        const bool keeps_all = !is_finite(k, head_of(a.q, batch, head), h.query_scale) ||
                               !is_finite(k, head_of(grad, batch, head), T(1));
        h.start(batch, head, keeps_all);
        for (int64_t start = 0; start < queries; start += block) {
          h.read_mask({start, std::min(block, queries - start)});
        }
        h.drop_unseen_keys();
        const RunningProduct<T> d_keys(k, h.keys.rows, depth), d_values(k, h.keys.rows, value_depth);
        d_keys.clear();
        d_values.clear();
        for (int64_t start = 0; start < queries; start += block) {
          const int64_t count = std::min(block, queries - start);
          h.read_mask({start, count});
          h.weigh(keeps_all ? keys : 0);
          const int64_t width = h.weights.cols;
          const Matrix d_out = some_rows(head_of(grad, batch, head), start, count);
          const Matrix ds = dense_matrix(d_scores.data(), count, width, width);
          multiply<T>(k, {d_out, transposed(some_rows(h.values, 0, width)), ds});
          h.undo_softmax(ds);
          const Matrix d_scaled = dense_matrix(d_queries.data(), count, depth, depth);
          h.multiply_seen(ds, h.keys, h.key_scale, d_scaled);
          write_scaled(k, d_scaled, h.query_scale, some_rows(head_of(dq, batch, head), start, count));
          d_keys.add(transposed(ds), h.scaled_queries);
          d_values.add(transposed(h.weights), d_out);
        }
        write_runs(k, d_keys.finish(), h.key_scale, h.seen, head_of(dk, batch, head));
        write_runs(k, d_values.finish(), T(1), h.seen, head_of(dv, batch, head));
      }
    });
  });
}

}  // namespace sb
