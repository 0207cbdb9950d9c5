// Accumulation at given indices.
#include "cpu/drivers/scatter.h"

#include "ops/families.h"
#include "ops/rule.h"

namespace sb::ops {
namespace {

struct Scatter : Rule {
  using Rule::Rule;
  const View& out = target("out");
  int64_t axis = integer("axis");
  const View &index = array("index"), &source = array("source");

  void types(Results&) const {
    check_float("the result", out.dtype);
    if (index.dtype != DType::int64) fail_type("indices must be int64, not ", name_of(index.dtype));
    check_ndim("the source", source, out.ndim());
  }

  void shapes(Results&) const {
    const int along = checked_axis(axis, out.ndim());
    Dims shape = out.shape;
    shape[along] = source.shape[along];
    check_shape("the source", &source, shape);
    check_broadcast(index.shape, shape);
    if (source.size() == 0) return;
    check_writable(out);
    check_apart(out, &source);
    check_apart(out, &index);
  }

  void run(const Results& y, const auto& driver) const {
    if (source.size() == 0) return;
    driver(variant<Binary>(), y[0], checked_axis(axis, out.ndim()), broadcast_to(index, source.shape),
           source);
  }
  void on_cpu(const Results& y) const { run(y, scatter); }
  void on_cuda(const Results& y) const { run(y, cuda::scatter); }
};

}  // namespace

Primitive define_scatter(const char* name, Binary op) { return define<Scatter>(name, op); }

}  // namespace sb::ops
