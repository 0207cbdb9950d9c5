// Products with sparse rows.
#include "cpu/drivers/sparse.h"

#include "ops/families.h"
#include "ops/rule.h"

namespace sb::ops {
namespace {

struct SparseMatmul : Rule {
  using Rule::Rule;
  const View &starts = array("starts"), &ends = array("ends"), &places = array("places");
  const View &values = array("values"), &b = array("b");

  void types(Results& y) const {
    for (const View* indices : {&starts, &ends, &places}) {
      if (indices->dtype != DType::int32 && indices->dtype != DType::int64) {
        fail_type("indices must be int32 or int64, not ", name_of(indices->dtype));
      }
      check_ndim("indices", *indices, 1);
    }
    if (b.dtype != compute_dtype(b.dtype)) fail_type("b must be float32 or float64, not ", name_of(b.dtype));
    check_same_dtype("the operands'", values, b);
    check_ndim("b", b, 2);
    y.add(b.dtype, 2);
  }
  void shapes(Results& y) const {
    check_shape("the ends", &ends, starts.shape);
    check_shape("the values", &values, places.shape);
    y[0].shape = {starts.shape[0], b.shape[1]};
    y.depth = static_cast<double>(1 + places.shape[0] / (1 + starts.shape[0]));
  }
  void on_cpu(const Results& y) const { sparse_matmul(starts, ends, places, values, b, y[0]); }
  void on_cuda(const Results&) const { fail(primitive.name, " runs only on the CPU"); }
};

}  // namespace

Primitive define_sparse_matmul(const char* name) { return define<SparseMatmul>(name); }

}  // namespace sb::ops
