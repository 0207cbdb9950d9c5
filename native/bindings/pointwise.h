// What every elementwise call shares: broadcasting, the layout of a new result, and `out`.
#pragma once

#include "bindings/array.h"
#include "bindings/checks.h"
#include "drivers/elementwise.h"

namespace sb {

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
  // torch's own sort, from the innermost axis out. Another would settle undecided pairs differently.
  Dims order;
  for (int axis = 0; axis < shape.size(); ++axis) order.push_back(axis);
  bool moved = false;
  for (int next = shape.size() - 2; next >= 0; --next) {
    for (int place = next, i = next + 1; i < shape.size(); ++i) {
      const int verdict = comes_before(static_cast<int>(order[place]), static_cast<int>(order[i]));
      if (verdict > 0) break;
      if (verdict == 0) continue;
      std::swap(order[place], order[i]);
      place = i;
      moved = true;
    }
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

inline std::pair<intptr_t, intptr_t> extent(const View& view) {
  auto low = reinterpret_cast<intptr_t>(view.data), high = low + size_of(view.dtype);
  for (int i = 0; i < view.ndim(); ++i) {
    (view.strides[i] < 0 ? low : high) += (view.shape[i] - 1) * view.strides[i] * size_of(view.dtype);
  }
  return {low, high};
}

// Whether writing one element of out could change an element of the input that is yet to be read.
inline bool may_clobber(const View& out, const View& input) {
  bool same = out.data == input.data && out.dtype == input.dtype;
  for (int i = 0; i < out.ndim() && same; ++i) same = out.shape[i] == 1 || out.strides[i] == input.strides[i];
  if (same || out.size() == 0) return false;
  const auto a = extent(out), b = extent(input);
  return a.first < b.second && b.first < a.second;
}

template <size_t N, class Driver>
nb::object apply(const std::array<const Array*, N>& arguments, nb::handle out, std::optional<DType> dtype,
                 const Driver& driver) {
  const Array& lead =
      **std::find_if(arguments.begin(), arguments.end() - 1, [](const Array* a) { return !a->is_number; });
  std::array<View, N> inputs;
  const auto prepare = [&](const Dims& shape, DType result) {
    check_float("the result", result);
    for (size_t i = 0; i < N; ++i) inputs[i] = broadcast_to(*arguments[i], shape);
  };
  if (out.is_none()) {
    Dims shape = arguments[0]->shape;
    for (size_t i = 1; i < N; ++i) shape = broadcast_shapes(shape, arguments[i]->shape);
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

}  // namespace sb
