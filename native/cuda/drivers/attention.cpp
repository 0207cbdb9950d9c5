// The contract's softmax needs a whole row of scores before its product with the values. So attention is two
// tiled products around a softmax, on as many heads and queries at a time as have scores that fit the cache.
#include <cmath>

#include "cuda/drivers/drivers.h"
#include "cuda/drivers/product.h"

namespace sb::cuda {
namespace {

// The axes of every view here. Query heads are split into those of the keys, and the group that shares each.
enum Axis : uint8_t { kBatch, kKeyHead, kGroup, kRow, kCol };

constexpr int64_t kScoresEach = 1 << 16;  // for each multiprocessor: 33 MiB of float32 on an H100

class Chunks {
 public:
  explicit Chunks(const Attention& a)
      : a_(a),
        type_(compute_type_of(a.q.dtype)),
        key_scale_(std::sqrt(std::abs(a.scale))),
        query_scale_(a.scale < 0 ? -key_scale_ : key_scale_),
        all_{a.q.shape[0], a.k.shape[1], a.q.shape[1] / a.k.shape[1], a.q.shape[2], 0},
        start_(5, 0) {
    if (a.q.shape[3] > 0 &&
        !std::isfinite(type_ == DType::float64 ? key_scale_ : static_cast<float>(key_scale_))) {
      throw Refusal(join("attention on a GPU needs a finite scale, not ", a.scale));
    }
    most_ = all_;
    most_[kCol] = seen_by(all_[kRow]);
    int64_t room = std::max<int64_t>(
        kScoresEach * Call::current().multiprocessors / std::max<int64_t>(most_[kCol], 1), 1);
    for (int axis = kRow; axis >= kBatch; --axis) {
      // The parts of a running product must end between two rounds of the chains.
      const int64_t fitting = axis == kRow ? round_up(room, kChains) : room;
      most_[axis] = std::clamp<int64_t>(fitting, 1, std::max<int64_t>(all_[axis], 1));
      room /= std::max<int64_t>(all_[axis], 1);
    }
  }

  // Calls body() for each chunk. Those of one head follow each other.
  template <class Body>
  void for_each(const Body& body, int axis = kBatch) {
    if (axis == kCol) {
      size_[kCol] = seen_by(start_[kRow] + size_[kRow]);
      return body();
    }
    for (start_[axis] = 0; start_[axis] < all_[axis]; start_[axis] += most_[axis]) {
      size_[axis] = std::min(most_[axis], all_[axis] - start_[axis]);
      for_each(body, axis + 1);
    }
  }

  // The chunk's part of an array [batch, heads or key heads, queries or keys, *].
  [[nodiscard]] View queries_of(const View& x) const {
    return heads_of(x).slice(kRow, start_[kRow], size_[kRow]);
  }
  [[nodiscard]] View keys_of(const View& x) const { return heads_of(x).slice(kRow, 0, size_[kCol]); }

  [[nodiscard]] View room_for_scores() const { return temporary(type_, most_); }
  [[nodiscard]] View scores_in(const View& room) const {
    return on_device(room.data, type_, size_, dense_strides(size_));
  }

  // Fills `weights`, and the chunk's part of `log_sums`, which is null or [batch, heads, queries, 1].
  void weigh(const View& weights, const View* log_sums) const {
    multiply({queries_of(a_.q), turned(keys_of(a_.k)), weights, type_, nullptr, query_scale_, key_scale_});
    const View mask = a_.mask ? queries_of(*a_.mask) : View(),
               sums = log_sums ? queries_of(*log_sums) : View();
    const View places = places_along(kRow, size_);
    const SoftmaxArguments a{
        Softmax::safe,
        elements_of(&weights),
        elements_of(&weights),
        elements_of(&mask),
        sums.data,
        a_.causal,
        start_[kRow] + 1,
        rows_along<5>(kCol, size_, in_order(5),
                      {&weights, &weights, a_.mask ? &mask : nullptr, log_sums ? &sums : nullptr, &places})};
    launch_teams(kernel(KernelName::softmax, type_), a.rows.count, a.rows.length, a);
  }

  [[nodiscard]] DType type() const { return type_; }
  [[nodiscard]] double key_scale() const { return key_scale_; }
  [[nodiscard]] double query_scale() const { return query_scale_; }
  [[nodiscard]] int64_t most_keys() const { return most_[kCol]; }
  [[nodiscard]] bool splits_heads() const { return most_[kRow] < all_[kRow]; }
  [[nodiscard]] bool starts_head() const { return start_[kRow] == 0; }
  [[nodiscard]] bool ends_head() const { return start_[kRow] + size_[kRow] == all_[kRow]; }

 private:
  // Keys that no query so far sees would only add zeros to each chain and sum.
  [[nodiscard]] int64_t seen_by(int64_t queries) const {
    return a_.causal ? std::min(a_.k.shape[2], queries) : a_.k.shape[2];
  }

  [[nodiscard]] View heads_of(View x) const {
    const bool is_shared = x.shape[1] == all_[kKeyHead];
    x.shape.insert(kGroup, all_[kGroup]), x.strides.insert(kGroup, is_shared ? 0 : x.strides[1]);
    if (!is_shared) x.strides[kKeyHead] *= all_[kGroup];
    for (int axis = kBatch; axis < kRow; ++axis) x = x.slice(axis, start_[axis], size_[axis]);
    return x;
  }

  const Attention& a_;
  DType type_;
  double key_scale_, query_scale_;
  Dims all_, most_, start_, size_ = Dims(5, 0);  // of the scores: all, the largest chunk, and this one
};

void fill_with_zeros(const View& out) {
  uint64_t zero = 0;
  copy({&zero, out.dtype, out.shape, Dims(out.ndim(), 0)}, out);
}

}  // namespace

void attention(const Attention& a, const View& out, void* log_sums) {
  if (a.q.shape[1] == 0) return;
  Chunks chunks(a);
  const Dims rows{a.q.shape[0], a.q.shape[1], a.q.shape[2], 1};
  const View sums = on_device(log_sums, chunks.type(), rows, dense_strides(rows)),
             room = chunks.room_for_scores();
  chunks.for_each([&] {
    const View weights = chunks.scores_in(room);
    chunks.weigh(weights, log_sums ? &sums : nullptr);
    multiply({weights, chunks.keys_of(a.v), chunks.queries_of(out), chunks.type()});
  });
}

void attention_backward(const Attention& a, const View& grad, const View& dq, const View& dk,
                        const View& dv) {
  if (a.q.shape[1] == 0) return;
  Chunks chunks(a);
  const DType type = chunks.type();
  const int64_t reached = a.q.shape[2] > 0 ? chunks.most_keys() : 0;
  for (const View* out : {&dk, &dv}) fill_with_zeros(out->slice(2, reached, out->shape[2] - reached));
  const bool too_wide = size_of(grad.dtype) > size_of(type);
  const View incoming = too_wide ? temporary(type, grad.shape) : grad;
  if (too_wide) convert(grad, incoming);

  const View weights_room = chunks.room_for_scores(), scores_room = chunks.room_for_scores();
  const auto chains_for = [&](const View& out) {
    return temporary(type, {chunks.splits_heads() ? 1 : 0, kChains, reached, out.shape[3]});
  };
  const View key_chains = chains_for(dk), value_chains = chains_for(dv);
  const auto sum_over_queries = [&](const Product& product, const View& chains) {
    if (!chunks.splits_heads()) return multiply(product);
    if (chunks.starts_head()) fill_with_zeros(chains);
    multiply_part(product, chains, chunks.ends_head());
  };
  chunks.for_each([&] {
    const View weights = chunks.scores_in(weights_room), ds = chunks.scores_in(scores_room);
    const View d_out = chunks.queries_of(incoming);
    chunks.weigh(weights, nullptr);
    multiply({d_out, turned(chunks.keys_of(a.v)), ds, type});
    launch_teams(kernel(KernelName::softmax_gradient, type), ds.shape.first(kCol).product(), ds.shape[kCol],
                 SoftmaxGradientArguments{weights.data, ds.data, ds.shape[kCol]});
    multiply({ds, chunks.keys_of(a.k), chunks.queries_of(dq), type, nullptr, 1, chunks.key_scale(),
              chunks.query_scale()});
    sum_over_queries({turned(ds), chunks.queries_of(a.q), chunks.keys_of(dk), type, nullptr, 1,
                      chunks.query_scale(), chunks.key_scale()},
                     key_chains);
    sum_over_queries({turned(weights), d_out, chunks.keys_of(dv), type}, value_chains);
  });
}

}  // namespace sb::cuda
