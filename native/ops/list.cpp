// Every primitive. src/samebits/_ops/primitives.pyi says what each one means.
#include "ops/families.h"

namespace sb::ops {

#define SB_DEFINE_UNARY(name) define_unary(#name, Unary::name),
#define SB_DEFINE_BINARY(name) define_binary(#name, Binary::name),

const std::vector<Primitive>& primitives() {
  // clang-format off
  static const std::vector<Primitive> list{
      define_reshape("reshape"),
      define_permute("permute"),
      define_slice("slice_axis"),
      define_pick("pick"),
      define_broadcast("broadcast_to"),

      define_empty("empty"),
      define_arange("arange"),
      define_size("size"),
      define_vector("vector"),

      define_copy("copy"),
      define_concatenate("concatenate"),
      define_gather("gather"),
      define_scatter("scatter_add", Binary::add),
      define_scatter("scatter_multiply", Binary::multiply),
      define_scatter("scatter_maximum", Binary::maximum),
      define_scatter("scatter_minimum", Binary::minimum),

      SB_UNARY(SB_DEFINE_UNARY)
      SB_BINARY(SB_DEFINE_BINARY)
      define_integer("integer_add", IntegerOp::add),
      define_integer("integer_subtract", IntegerOp::subtract),
      define_integer("integer_multiply", IntegerOp::multiply),
      define_integer("integer_floor_divide", IntegerOp::floor_divide),
      define_integer("integer_remainder", IntegerOp::remainder),
      define_integer("integer_maximum", IntegerOp::maximum),
      define_integer("integer_minimum", IntegerOp::minimum),
      define_comparison("equal", Comparison::equal),
      define_comparison("not_equal", Comparison::not_equal),
      define_comparison("less", Comparison::less),
      define_comparison("less_equal", Comparison::less_equal),
      define_where("where"),
      define_convert("convert"),

      define_argsort("argsort"),
      define_extreme_position("argmax", Fold::maximum),
      define_extreme_position("argmin", Fold::minimum),
      define_fold("amax", Fold::maximum),
      define_fold("amin", Fold::minimum),
      define_fold("integer_sum", Fold::add),
      define_fold("integer_product", Fold::multiply),
      define_integer_scan("integer_cumsum"),
      define_sum("sum"),
      define_scan("cumsum", Binary::add),
      define_scan("cumprod", Binary::multiply),

      define_softmax("softmax", Softmax::plain),
      define_softmax("safe_softmax", Softmax::safe),
      define_softmax("log_softmax", Softmax::log),
      define_layer_norm("layer_norm", /*with_statistics=*/false),
      define_layer_norm("layer_norm_with_statistics", /*with_statistics=*/true),
      define_standardise("standardise"),

      define_lu_factor("lu_factor"),
      define_cholesky("cholesky"),
      define_solve_triangular("solve_triangular"),
      define_row_order("row_order"),

      define_matmul("matmul"),
      define_linear("linear"),
      define_sparse_matmul("sparse_matmul"),
      define_attention("attention", /*with_log_sums=*/false),
      define_attention("attention_with_log_sums", /*with_log_sums=*/true),
      define_attention_backward("attention_backward"),
      define_masked_attention("masked_attention"),
      define_masked_attention_backward("masked_attention_backward"),
      define_recurrent("recurrent"),
      define_recurrent_backward("recurrent_backward"),
      define_convolution("convolution"),
      define_convolution_weight_gradient("convolution_weight_gradient"),
      define_pool_average("pool_average"),
      define_pool_max("pool_max"),

      define_householder("householder"),
      define_householder_product("householder_product"),
      define_qr("qr"),
      define_eigh("eigh"),
      define_svd("svd"),

      define_draw("draw"),
      define_adam("adam"),
  };
  // clang-format on
  return list;
}

}  // namespace sb::ops
