// Primitives that copy elements of any dtype.
#include "cpu/drivers/movement.h"

#include "ops/families.h"
#include "ops/rule.h"

namespace sb::ops {
namespace {

struct Copy : Rule {
  using Rule::Rule;
  const View& x = array("x");
  const View* out = optional_target("out");

  void types(Results& y) const { out ? check_same_dtype("the two", x, *out) : y.add(x.dtype, x.ndim()); }

  void shapes(Results& y) const {
    if (!out) {
      y[0].shape = x.shape;
      return;
    }
    check_broadcast(x.shape, out->shape);
    check_writable(*out);
    check_apart(*out, &x);
  }

  void on_cpu(const Results& y) const { copy(broadcast_to(x, y[0].shape), y[0]); }
  void on_cuda(const Results& y) const { cuda::copy(broadcast_to(x, y[0].shape), y[0]); }
};

struct Concatenate : Rule {
  using Rule::Rule;
  Views parts = arrays("parts");
  int64_t axis = integer("axis");

  void types(Results& y) const {
    if (parts.empty() || std::ranges::count(parts, nullptr) > 0) fail("there must be arrays to concatenate");
    for (const View* part : parts) {
      check_same_dtype("the parts'", *parts[0], *part);
      check_ndim("each part", *part, parts[0]->ndim());
    }
    y.add(parts[0]->dtype, parts[0]->ndim());
  }

  void shapes(Results& y) const {
    Dims& shape = y[0].shape = parts[0]->shape;
    const int along = checked_axis(axis, shape.size());
    int64_t total = 0;
    for (const View* part : parts) {
      shape[along] = part->shape[along];
      if (part->shape != shape || __builtin_add_overflow(total, shape[along], &total)) {
        fail("shapes ", parts[0]->shape, " and ", part->shape, " cannot be joined along axis ", axis);
      }
    }
    shape[along] = total;
  }

  void run(const Results& y, const auto& driver) const {
    if (y[0].size() == 0) return;
    const int along = static_cast<int>(axis);
    int64_t start = 0;
    for (const View* part : parts) {
      driver(*part, y[0].slice(along, start, part->shape[along]));
      start += part->shape[along];
    }
  }
  void on_cpu(const Results& y) const { run(y, copy); }
  void on_cuda(const Results& y) const { run(y, cuda::copy); }
};

struct Gather : Rule {
  using Rule::Rule;
  const View& x = array("x");
  int64_t axis = integer("axis");
  const View& index = array("index");

  void types(Results& y) const {
    if (is_float(index.dtype) || index.dtype == DType::boolean) {
      fail_type("indices must be integers, not ", name_of(index.dtype));
    }
    check_ndim("the indices", index, x.ndim());
    y.add(x.dtype, x.ndim());
  }

  void shapes(Results& y) const {
    Dims others = x.shape;
    others[checked_axis(axis, x.ndim())] = 1;
    y[0].shape = broadcast_shapes(others, index.shape);
  }

  void on_cpu(const Results& y) const { gather(x, checked_axis(axis, x.ndim()), index, y[0]); }
  void on_cuda(const Results& y) const { cuda::gather(x, checked_axis(axis, x.ndim()), index, y[0]); }
};

}  // namespace

Primitive define_copy(const char* name) { return define<Copy>(name); }
Primitive define_concatenate(const char* name) { return define<Concatenate>(name); }
Primitive define_gather(const char* name) { return define<Gather>(name); }

}  // namespace sb::ops
