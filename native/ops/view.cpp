// Primitives that only relabel memory.
#include "cpu/drivers/movement.h"
#include "ops/families.h"
#include "ops/rule.h"

namespace sb::ops {
namespace {

void set_view(Results& y, const View& view) {
  y[0] = view;
  y.is_view = true;
}

// The strides that show x's elements, in row-major order, as `shape`. There may be none.
std::optional<Dims> strides_for(const View& x, const Dims& shape) {
  if (x.size() == 0) return dense_strides(shape);
  Loop<1> runs;
  for (int axis = 0; axis < x.ndim(); ++axis) runs.add_axis(x.shape[axis], {x.strides[axis]});
  Dims strides = shape;
  int64_t left = 1, step = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    if (left == 1 && shape[axis] > 1) {
      const auto run = runs.pop();
      left = run.first;
      step = run.second[0];
    }
    if (left % shape[axis] != 0) return {};
    strides[axis] = step;
    left /= shape[axis];
    step *= shape[axis];
  }
  return strides;
}

struct Reshape : Rule {
  using Rule::Rule;
  const View& x = array("x");
  Integers sizes = integers("shape");

  void types(Results& y) const { y.add(x.dtype, static_cast<int>(sizes.size())); }

  void shapes(Results& y) const {
    Dims& shape = y[0].shape;
    std::ranges::copy(sizes, &shape[0]);
    int open = -1;
    int64_t known = 1;
    bool fits = true;
    for (int axis = 0; axis < shape.size() && fits; ++axis) {
      if (shape[axis] < -1) fail("sizes cannot be below -1, as in ", shape);
      if (shape[axis] == -1 && open < 0) {
        open = axis;
      } else {
        fits = shape[axis] >= 0 && !__builtin_mul_overflow(known, shape[axis], &known);
      }
    }
    if (!fits || (open < 0 ? known != x.size() : known == 0 || x.size() % known != 0)) {
      fail("shape ", x.shape, " cannot be reshaped to ", shape);
    }
    if (open >= 0) shape[open] = x.size() / known;
    if (const auto strides = strides_for(x, shape)) set_view(y, {x.data, x.dtype, shape, *strides, x.device});
  }

  [[nodiscard]] View shaped_as_x(const View& result) const {
    return {result.data, x.dtype, x.shape, dense_strides(x.shape), result.device};
  }
  void on_cpu(const Results& y) const { copy(x, shaped_as_x(y[0])); }
  void on_cuda(const Results& y) const { cuda::copy(x, shaped_as_x(y[0])); }
};

struct Permute : Rule {
  using Rule::Rule;
  const View& x = array("x");
  Integers order = integers("order");

  void types(Results& y) const {
    if (std::ssize(order) != x.ndim()) fail("an order of ", order.size(), " axes does not fit ", x.ndim());
    y.add(x.dtype, x.ndim());
  }

  void shapes(Results& y) const {
    marked_axes(order, x.ndim());
    set_view(y, x);
    for (int i = 0; i < x.ndim(); ++i) {
      y[0].shape[i] = x.shape[static_cast<int>(order[i])];
      y[0].strides[i] = x.strides[static_cast<int>(order[i])];
    }
  }
};

// With Python's meanings. The ends of int64 stand for an open start or stop.
struct Slice : Rule {
  using Rule::Rule;
  const View& x = array("x");
  int64_t axis = integer("axis"), start = integer("start"), stop = integer("stop"), step = integer("step");

  void types(Results& y) const { y.add(x.dtype, x.ndim()); }

  void shapes(Results& y) const {
    if (step == 0) fail("a slice's step cannot be zero");
    const int along = checked_axis(axis, x.ndim());
    const int64_t size = x.shape[along], back = step < 0 ? 1 : 0;
    const auto inside = [=](int64_t i) { return std::clamp(i < 0 ? i + size : i, -back, size - back); };
    const int64_t first = inside(start), span = back ? first - inside(stop) : inside(stop) - first;
    const int64_t count = span > 0 ? 1 + std::abs((span - 1) / step) : 0;
    set_view(y, x.slice(along, count > 0 && x.size() > 0 ? first : 0, count));
    if (count > 1) y[0].strides[along] *= step;
  }
};

struct Pick : Rule {
  using Rule::Rule;
  const View& x = array("x");
  int64_t axis = integer("axis"), index = integer("index");

  void types(Results& y) const {
    if (x.ndim() == 0) fail_index("a 0-d array cannot be indexed");
    y.add(x.dtype, x.ndim() - 1);
  }

  void shapes(Results& y) const {
    const int along = checked_axis(axis, x.ndim());
    const int64_t size = x.shape[along];
    if (index < -size || index >= size) {
      fail_index("index ", index, " is out of bounds for axis ", along, " with size ", size);
    }
    set_view(y, x.size() > 0 ? x.slice(along, index < 0 ? index + size : index, 1) : x);
    y[0].shape.erase(along);
    y[0].strides.erase(along);
  }
};

struct Broadcast : Rule {
  using Rule::Rule;
  const View& x = array("x");
  Integers sizes = integers("shape");

  void types(Results& y) const { y.add(x.dtype, static_cast<int>(sizes.size())); }

  void shapes(Results& y) const {
    const Dims shape = checked_sizes(sizes);
    check_broadcast(x.shape, shape);
    set_view(y, broadcast_to(x, shape));
  }
};

}  // namespace

Primitive define_reshape(const char* name) { return define<Reshape>(name); }
Primitive define_permute(const char* name) { return define<Permute>(name); }
Primitive define_slice(const char* name) { return define<Slice>(name); }
Primitive define_pick(const char* name) { return define<Pick>(name); }
Primitive define_broadcast(const char* name) { return define<Broadcast>(name); }

}  // namespace sb::ops
