#include "drivers/attention.h"

#include <nanobind/stl/optional.h>

#include <cmath>

#include "bindings/array.h"
#include "bindings/checks.h"
#include "bindings/families.h"

namespace sb {
namespace {

using namespace nb::literals;

class Arguments {
 public:
  Arguments(nb::handle query, nb::handle key, nb::handle value, nb::handle mask, bool causal,
            const std::optional<double>& scale)
      : q(query), k(key), v(value), mask_(mask) {
    check_float("the query", q.dtype);
    if (k.dtype != q.dtype || v.dtype != q.dtype) fail_type("query, key and value must have one dtype");
    check_ndim("the query", q, 4);
    check_ndim("the key", k, 4);
    check_ndim("the value", v, 4);
    check_shape("the key", &k, {q.shape[0], k.shape[1], k.shape[2], q.shape[3]});
    check_shape("the value", &v, {q.shape[0], k.shape[1], k.shape[2], v.shape[3]});
    if (q.shape[1] > 0 && (k.shape[1] == 0 || q.shape[1] % k.shape[1] != 0)) {
      fail(q.shape[1], " query heads are not a multiple of ", k.shape[1], " key heads");
    }
    if (const Array* given = mask_.get()) {
      if (given->dtype != DType::boolean) check_float("a mask that is not boolean", given->dtype);
      full_mask_ = broadcast_to(*given, {q.shape[0], q.shape[1], q.shape[2], k.shape[2]});
    }
    const FloatEnvironment environment;
    problem = {q,      k,
               v,      mask_.get() ? &full_mask_ : nullptr,
               causal, scale ? *scale : 1 / std::sqrt(static_cast<double>(q.shape[3]))};
  }

  // [batch, heads, rows, depth], laid out as [batch, rows, heads, depth] if the query is.
  [[nodiscard]] Array create(int64_t rows, int64_t depth) const {
    const Dims shape{q.shape[0], q.shape[1], rows, depth};
    Dims strides = dense_strides({shape[0], rows, shape[1], depth});
    std::swap(strides[1], strides[2]);
    return q.create(shape, q.dtype, q.strides[1] < q.strides[2] && shape.product() > 0 ? &strides : nullptr);
  }

  const Array q, k, v;
  Attention problem{};

 private:
  OptionalArray mask_;
  View full_mask_;
};

nb::object forward(const Arguments& a, bool with_log_sums) {
  const Array out = a.create(a.q.shape[2], a.v.shape[3]);
  const auto run = [&](void* log_sums) {
    compute(a.q, a.k.shape[2], [&] { attention(a.problem, out, log_sums); });
  };
  if (!with_log_sums) {
    run(nullptr);
    return out.object;
  }
  const Array log_sums = a.q.create(a.q.shape.first(3), compute_dtype(a.q.dtype));
  run(log_sums.data);
  return nb::make_tuple(out.object, log_sums.object);
}

nb::object backward(nb::handle grad_object, nb::handle q, nb::handle k, nb::handle v, nb::handle mask,
                    bool causal, const std::optional<double>& scale) {
  const Arguments a(q, k, v, mask, causal, scale);
  const Array grad(grad_object);
  const int64_t queries = a.q.shape[2], keys = a.k.shape[2];
  check_float("the gradient", grad.dtype);
  check_shape("the gradient", &grad, {a.q.shape[0], a.q.shape[1], queries, a.v.shape[3]});
  if (queries > kBlockTerms)
    fail("attention gradients take at most ", kBlockTerms, " queries, not ", queries);
  const Array dq = a.create(queries, a.q.shape[3]), dk = a.create(keys, a.q.shape[3]),
              dv = a.create(keys, a.v.shape[3]);
  compute(a.q, keys, [&] { attention_backward(a.problem, grad, dq, dk, dv); });
  return nb::make_tuple(dq.object, dk.object, dv.object);
}

void bind_forward(nb::module_& m, const char* name, bool with_log_sums) {
  const auto function = [=](nb::handle q, nb::handle k, nb::handle v, nb::handle mask, bool causal,
                            const std::optional<double>& scale) {
    return forward(Arguments(q, k, v, mask, causal, scale), with_log_sums);
  };
  m.def(name, function, "q"_a, "k"_a, "v"_a, "mask"_a = nb::none(), "causal"_a = false,
        "scale"_a = nb::none());
}

}  // namespace

void bind_attention(nb::module_& m) {
  bind_forward(m, "attention", false);
  bind_forward(m, "attention_with_log_sums", true);
  m.def("attention_backward", backward, "grad"_a, "q"_a, "k"_a, "v"_a, "mask"_a = nb::none(),
        "causal"_a = false, "scale"_a = nb::none());
}

}  // namespace sb
