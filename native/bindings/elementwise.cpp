#include "drivers/elementwise.h"

#include <nanobind/stl/optional.h>

#include "bindings/array.h"
#include "bindings/checks.h"
#include "bindings/families.h"

namespace sb {
namespace {

using namespace nb::literals;

// Results keep the memory order of their inputs, as in NumPy and torch: users' code relies on it.
// The first input that tells two axes apart decides their order.
template <size_t N>
std::optional<Dims> layout_like(const std::array<View, N>& inputs) {
  const Dims& shape = inputs[0].shape;
  const auto comes_before = [&](int a, int b) {
    for (const View& input : inputs) {
      const int64_t first = std::abs(input.strides[a]), second = std::abs(input.strides[b]);
      if (first != 0 && second != 0 && first != second) return first > second ? 1 : -1;
    }
    return 0;
  };
  Dims order;
  bool moved = false;
  for (int axis = 0; axis < shape.size(); ++axis) {
    int place = axis;
    for (int i = axis - 1; i >= 0; --i) {
      const int verdict = comes_before(axis, static_cast<int>(order[i]));
      if (verdict < 0) break;
      if (verdict > 0) place = i;
    }
    moved |= place != axis;
    order.insert(place, axis);
  }
  if (!moved || shape.product() == 0) return {};
  Dims strides = shape;
  uint64_t step = 1;
  for (int i = shape.size() - 1; i >= 0; --i) {
    strides[static_cast<int>(order[i])] = static_cast<int64_t>(step);
    step *= shape[static_cast<int>(order[i])];
  }
  return strides;
}

std::pair<intptr_t, intptr_t> extent(const View& view) {
  auto low = reinterpret_cast<intptr_t>(view.data), high = low + size_of(view.dtype);
  for (int i = 0; i < view.ndim(); ++i) {
    (view.strides[i] < 0 ? low : high) += (view.shape[i] - 1) * view.strides[i] * size_of(view.dtype);
  }
  return {low, high};
}

// Whether writing one element of out could change an element of the input that is yet to be read.
bool may_clobber(const View& out, const View& input) {
  bool same = out.data == input.data && out.dtype == input.dtype;
  for (int i = 0; i < out.ndim() && same; ++i) same = out.shape[i] == 1 || out.strides[i] == input.strides[i];
  if (same || out.size() == 0) return false;
  const auto a = extent(out), b = extent(input);
  return a.first < b.second && b.first < a.second;
}

template <size_t N, class Driver>
nb::object apply(const std::array<const Array*, N>& arguments, nb::handle out, std::optional<DType> dtype,
                 const Driver& driver) {
  const Array& lead = *arguments[arguments[0]->is_number ? N - 1 : 0];
  std::array<View, N> inputs;
  const auto prepare = [&](const Dims& shape, DType result) {
    check_float("the result", result);
    for (size_t i = 0; i < N; ++i) inputs[i] = broadcast_to(*arguments[i], shape);
  };
  if (out.is_none()) {
    const Dims shape = N == 1 ? lead.shape : broadcast_shapes(arguments[0]->shape, arguments[N - 1]->shape);
    prepare(shape, dtype.value_or(lead.dtype));
    const std::optional<Dims> strides = layout_like(inputs);
    const Array result = lead.create(shape, dtype.value_or(lead.dtype), strides ? &*strides : nullptr);
    compute(result, [&] { driver(inputs, result); });
    return result.object;
  }

  const Array target(out, Array::Access::write);
  prepare(target.shape, target.dtype);
  for (int i = 0; i < target.ndim(); ++i) {
    if (target.shape[i] > 1 && target.strides[i] == 0 && target.size() > 0) {
      fail("several elements of the output share one memory location; copy it first");
    }
  }
  const bool clobbers =
      std::any_of(inputs.begin(), inputs.end(), [&](const View& v) { return may_clobber(target, v); });
  if (clobbers || dtype.value_or(target.dtype) != target.dtype) {
    check_float("the result", dtype.value_or(target.dtype));
    const Array staged = target.create(target.shape, dtype.value_or(target.dtype));
    compute(target, [&] {
      driver(inputs, staged);
      unary(Unary::identity, staged, target);
    });
  } else {
    compute(target, [&] { driver(inputs, target); });
  }
  return target.object;
}

void bind_unary(nb::module_& m, const char* name, Unary op) {
  const auto function = [op](nb::handle x, nb::handle out, std::optional<DType> dtype) {
    const Array input(x, Array::Access::read_or_number);
    return apply<1>({&input}, out, dtype, [op](const auto& in, const View& y) { unary(op, in[0], y); });
  };
  m.def(name, function, "x"_a, "out"_a = nb::none(), "dtype"_a = nb::none());
}

void bind_binary(nb::module_& m, const char* name, Binary op) {
  const auto function = [op](nb::handle a, nb::handle b, nb::handle out, std::optional<DType> dtype) {
    const Array left(a, Array::Access::read_or_number), right(b, Array::Access::read_or_number);
    return apply<2>({&left, &right}, out, dtype,
                    [op](const auto& in, const View& y) { binary(op, in[0], in[1], y); });
  };
  m.def(name, function, "a"_a, "b"_a, "out"_a = nb::none(), "dtype"_a = nb::none());
}

}  // namespace

void bind_elementwise(nb::module_& m) {
#define SB_BIND_UNARY(name) bind_unary(m, #name, Unary::name);
#define SB_BIND_BINARY(name) bind_binary(m, #name, Binary::name);
  SB_UNARY(SB_BIND_UNARY)
  SB_BINARY(SB_BIND_BINARY)
}

}  // namespace sb
