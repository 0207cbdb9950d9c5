// Scaled dot-product attention and its gradients.
#include "cpu/drivers/attention.h"

#include <cmath>
#include <limits>
#include <type_traits>

#include "ops/families.h"
#include "ops/rule.h"

namespace sb::ops {
namespace {

// The parameters and checks that both directions share. They follow those of `Base`.
template <class Base>
struct AttentionRule : Base {
  using Base::Base;
  const View &q = this->array("q"), &k = this->array("k"), &v = this->array("v");
  const View* mask = this->optional_array("mask");
  bool causal = this->flag("causal");
  std::optional<double> scale = this->optional_real("scale");

  [[nodiscard]] Dims scores() const { return {q.shape[0], q.shape[1], q.shape[2], k.shape[2]}; }

  void check_types() const {
    check_float("the query", q.dtype);
    if (k.dtype != q.dtype || v.dtype != q.dtype) fail_type("query, key and value must have one dtype");
    check_ndim("the query", q, 4);
    check_ndim("the key", k, 4);
    check_ndim("the value", v, 4);
    if (mask && mask->dtype != DType::boolean) check_float("a mask that is not boolean", mask->dtype);
  }

  void check_shapes(Results& y) const {
    check_shape("the key", &k, {q.shape[0], k.shape[1], k.shape[2], q.shape[3]});
    check_shape("the value", &v, {q.shape[0], k.shape[1], k.shape[2], v.shape[3]});
    if (q.shape[1] > 0 && (k.shape[1] == 0 || q.shape[1] % k.shape[1] != 0)) {
      fail(q.shape[1], " query heads are not a multiple of ", k.shape[1], " key heads");
    }
    if (mask) check_broadcast(mask->shape, scores());
    y.depth = static_cast<double>(k.shape[2]);
  }

  // [batch, heads, rows, depth], laid out as [batch, rows, heads, depth] if the query is.
  void lay_out(View& result, int64_t rows, int64_t depth) const {
    result.shape = {q.shape[0], q.shape[1], rows, depth};
    if (q.strides[1] >= q.strides[2] || result.size() == 0) return;
    result.strides = dense_strides({q.shape[0], rows, q.shape[1], depth});
    std::swap(result.strides[1], result.strides[2]);
  }

  template <class Driver>
  void with_problem(const Driver& driver) const {
    const View full_mask = mask ? broadcast_to(*mask, scores()) : View();
    driver(Attention{q, k, v, mask ? &full_mask : nullptr, causal,
                     scale ? *scale : 1 / std::sqrt(static_cast<double>(q.shape[3]))});
  }
};

struct Forward : AttentionRule<Rule> {
  using AttentionRule::AttentionRule;
  bool with_log_sums = variant<bool>();

  void types(Results& y) const {
    check_types();
    y.add(q.dtype, 4);
    if (with_log_sums) y.add(compute_dtype(q.dtype), 3);
  }

  void shapes(Results& y) const {
    check_shapes(y);
    lay_out(y[0], q.shape[2], v.shape[3]);
    if (with_log_sums) y[1].shape = q.shape.first(3);
  }

  void run(const Results& y, const auto& driver) const {
    with_problem([&](const Attention& problem) { driver(problem, y[0], y.data_or_null(1)); });
  }
  void on_cpu(const Results& y) const { run(y, attention); }
  void on_cuda(const Results& y) const { run(y, cuda::attention); }
};

struct WithGradient : Rule {
  using Rule::Rule;
  const View& grad = array("grad");
};

struct Backward : AttentionRule<WithGradient> {
  using AttentionRule::AttentionRule;

  void types(Results& y) const {
    check_types();
    check_float("the gradient", grad.dtype);
    for (int i = 0; i < 3; ++i) y.add(q.dtype, 4);
  }

  void shapes(Results& y) const {
    check_shapes(y);
    const int64_t queries = q.shape[2], keys = k.shape[2];
    check_shape("the gradient", &grad, {q.shape[0], q.shape[1], queries, v.shape[3]});
    if (queries > kBlockTerms)
      fail("attention gradients take at most ", kBlockTerms, " queries, not ", queries);
    lay_out(y[0], queries, q.shape[3]);
    lay_out(y[1], keys, q.shape[3]);
    lay_out(y[2], keys, v.shape[3]);
  }

  void run(const Results& y, const auto& driver) const {
    with_problem([&](const Attention& problem) { driver(problem, grad, y[0], y[1], y[2]); });
  }
  void on_cpu(const Results& y) const { run(y, attention_backward); }
  void on_cuda(const Results& y) const { run(y, cuda::attention_backward); }
};

// As `Plain`, but each query has only the keys that it sees.
template <class Plain>
struct Masked : Plain {
  using Plain::Plain;
  double cutoff = this->optional_real("cutoff").value_or(-std::numeric_limits<double>::infinity());

  void on_cpu(const Results& y) const {
    this->with_problem([&](const Attention& problem) {
      if constexpr (std::is_same_v<Plain, Forward>) {
        masked_attention(problem, cutoff, y[0]);
      } else {
        masked_attention_backward(problem, cutoff, this->grad, y[0], y[1], y[2]);
      }
    });
  }
  void on_cuda(const Results&) const { fail(this->primitive.name, " runs only on the CPU"); }
};

}  // namespace

Primitive define_attention(const char* name, bool with_log_sums) {
  return define<Forward>(name, with_log_sums);
}
Primitive define_attention_backward(const char* name) { return define<Backward>(name); }
Primitive define_masked_attention(const char* name) { return define<Masked<Forward>>(name); }
Primitive define_masked_attention_backward(const char* name) { return define<Masked<Backward>>(name); }

}  // namespace sb::ops
