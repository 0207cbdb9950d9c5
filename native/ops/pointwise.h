// What every elementwise primitive shares: broadcasting, the layout of a new result, and `out`.
#pragma once

#include "cpu/drivers/elementwise.h"
#include "cpu/runtime/scratch.h"
#include "cuda/runtime/launch.h"
#include "ops/rule.h"

namespace sb::ops {

// Results keep the memory order of their inputs, as in NumPy and torch: users' code relies on it.
// The first input that tells two axes apart decides their order.
inline void lay_out_like(Views inputs, View& result) {
  const Dims& shape = result.shape;
  const auto stride = [&](const View& input, int axis) {
    const int own = axis - (shape.size() - input.ndim());
    return own < 0 || input.shape[own] == 1 ? 0 : std::abs(input.strides[own]);
  };
  const auto comes_before = [&](int a, int b) {
    for (const View* input : inputs) {
      const int64_t first = stride(*input, a), second = stride(*input, b);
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
  if (!moved || shape.product() == 0) return;
  result.strides = shape;
  uint64_t step = 1;
  for (int i = shape.size() - 1; i >= 0; --i) {
    result.strides[static_cast<int>(order[i])] = static_cast<int64_t>(step);
    step *= shape[static_cast<int>(order[i])];
  }
}

inline int broadcast_rank(Views inputs) {
  return (*std::ranges::max_element(inputs, {}, &View::ndim))->ndim();
}

inline void shape_like(Views inputs, View& result) {
  result.shape = inputs[0]->shape;
  for (const View* input : inputs.subspan(1)) result.shape = broadcast_shapes(result.shape, input->shape);
  lay_out_like(inputs, result);
}

// Whether writing one element of out could change an element of the input that is yet to be read.
inline bool may_clobber(const View& out, const View& input) {
  bool same = out.data == input.data && out.dtype == input.dtype;
  for (int i = 0; i < out.ndim() && same; ++i) same = out.shape[i] == 1 || out.strides[i] == input.strides[i];
  return !same && overlap(out, input);
}

// Floating arithmetic on up to N operands of any dtype. The result's dtype picks the precision.
template <size_t N>
struct Pointwise : Rule {
  static constexpr bool kElementwise = true;

  std::array<const View*, N> views{};
  size_t count = 0;
  const View* out = nullptr;
  DType type = DType::float64;  // that of `dtype`, or else of `out`, or else of the first array

  template <class Source>
  Pointwise(Source& source, std::span<const char* const> names) : Rule(source) {
    const View* first = nullptr;
    for (const char* name : names) {
      const Argument& argument = operand(name);
      views[count++] = argument.view;
      if (!first && !argument.is_number) first = argument.view;
    }
    out = optional_target("out");
    type = optional_dtype("dtype").value_or(out ? out->dtype : first ? first->dtype : DType::float64);
  }

  [[nodiscard]] Views operands() const { return {views.data(), count}; }

  void types(Results& y) const {
    check_float("the result", type);
    out ? check_float("the result", out->dtype) : y.add(type, broadcast_rank(operands()));
  }

  void shapes(Results& y) const {
    if (!out) return shape_like(operands(), y[0]);
    for (const View* view : operands()) check_broadcast(view->shape, out->shape);
    check_writable(*out);
  }

  // Calls driver(inputs, result), with inputs of the result's shape.
  template <class Driver>
  void apply(const View& result, const Driver& driver) const {
    std::array<View, N> inputs;
    bool staged = type != result.dtype;
    for (size_t i = 0; i < count; ++i) {
      inputs[i] = broadcast_to(*views[i], result.shape);
      staged = staged || (out && may_clobber(result, inputs[i]));
    }
    if (!staged) return driver(inputs, result);
    if (result.device == Device::cuda) {
      const View stage = cuda::temporary(type, result.shape);
      driver(inputs, stage);
      return cuda::convert(stage, result);
    }
    const Scratch<char> memory(result.size() * size_of(type));
    const View stage{memory.data(), type, result.shape, dense_strides(result.shape)};
    driver(inputs, stage);
    unary(Unary::identity, stage, result);
  }
};

}  // namespace sb::ops
