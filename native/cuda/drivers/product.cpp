#include "cuda/drivers/product.h"

#include <utility>

#include "cuda/drivers/drivers.h"

namespace sb::cuda {
namespace {

constexpr int64_t kFewRows = 16;  // two of those tiles still read the right factor from the cache

Factor factor_of(const View& x, int lines, int terms, double scale) {
  const bool terms_are_closer =
      x.shape[lines] == 1 || std::abs(x.strides[terms]) < std::abs(x.strides[lines]);
  return {elements_of(&x), x.strides[lines],         x.strides[terms], terms_are_closer,
          scale,           static_cast<float>(scale)};
}

// Batch axes over which b repeats are just more rows, when the strides allow it.
void join_batches_to_rows(Product& p, View& bias) {
  for (int axis = p.c.ndim() - 3; axis >= 0; --axis) {
    if (p.c.shape[axis] == 1) continue;
    const int64_t rows = p.c.shape[-2];
    const auto runs_on = [&](const View& x) { return rows == 1 || x.strides[axis] == rows * x.strides[-2]; };
    if (p.b.strides[axis] != 0 || !runs_on(p.a) || !runs_on(p.c) || !runs_on(bias)) return;
    for (View* x : {&p.a, &p.c, &bias}) {
      if (rows == 1) x->strides[-2] = x->strides[axis];
      x->shape[-2] *= std::exchange(x->shape[axis], 1);
    }
  }
}

}  // namespace

View bias_along(const View& vector, int axis, const View& c) {
  View bias = on_device(vector.data, vector.dtype, c.shape, Dims(c.ndim(), 0));
  bias.strides[axis] = vector.strides[0];
  return bias;
}

ProductArguments arguments_of(const Product& p) {
  const Loop<4> batches = loop_over<4>(p.c.shape, in_order(p.c.ndim() - 2), {&p.c, &p.a, &p.b, p.bias});
  ProductArguments a{};
  a.batches = batches.count(), a.rows = p.c.shape[-2], a.cols = p.c.shape[-1], a.depth = p.a.shape[-1];
  a.a = factor_of(p.a, -2, -1, p.a_scale), a.b = factor_of(p.b, -1, -2, p.b_scale);
  a.c = elements_of(&p.c), a.bias = elements_of(p.bias), a.scale = p.scale;
  a.row_step = p.c.strides[-2], a.col_step = p.c.strides[-1], a.image_cols = divisor(a.cols);
  if (p.bias) a.bias_row_step = p.bias->strides[-2], a.bias_col_step = p.bias->strides[-1];
  a.pieces = divisor(ceil_div(a.depth, kBlockTerms));
  a.layout = layout_of(batches);
  return a;
}

bool suits_direct(const ProductArguments& a) {
  return a.depth <= 8 || (a.depth <= 64 && std::min(a.rows, a.cols) <= 4);
}

bool suits_large(const ProductArguments& a, DType precision) {
  const TileShape tile = shape_of(Tile::large, precision == DType::float64);
  const int64_t tiles = a.batches * a.pieces.size * ceil_div(a.rows, tile.rows) * ceil_div(a.cols, tile.cols);
  return 2 * a.rows >= tile.rows && 2 * a.cols > tile.cols && 2 * tiles >= Call::current().multiprocessors;
}

void launch_direct(KernelName name, ProductArguments a, DType precision) {
  a.row_tiles = divisor(a.rows), a.col_tiles = divisor(a.cols);
  launch_threads(kernel(name, precision), a.batches * a.rows * a.cols, a);
}

void launch_tiled(KernelName name, Tile tile, ProductArguments a, DType precision) {
  const TileShape shape = shape_of(tile, precision == DType::float64);
  const int64_t row_tiles = ceil_div(a.rows, shape.rows), col_tiles = ceil_div(a.cols, shape.cols);
  a.row_tiles = divisor(row_tiles), a.col_tiles = divisor(col_tiles);
  if (a.pieces.size > 1) {
    a.partial = temporary(compute_type_of(precision), {a.pieces.size, a.batches, a.rows, a.cols}).data;
  }
  kernel(name, precision).launch(a.batches * a.pieces.size * row_tiles * col_tiles, shape.threads, a);
  if (a.pieces.size > 1) launch_direct(KernelName::add_pieces, a, precision);
}

void multiply(const Product& product) {
  if (product.c.size() == 0) return;
  Product p = product;
  View bias = p.bias ? *p.bias : on_device(nullptr, p.c.dtype, p.c.shape, Dims(p.c.ndim(), 0));
  p.bias = &bias;
  join_batches_to_rows(p, bias);
  // c' = b' a' has the same chains, and only rows have thin tiles.
  if (p.c.shape[-1] < p.c.shape[-2] && p.c.shape[-1] <= kFewRows) {
    bias = turned(bias);
    p = {turned(p.b), turned(p.a), turned(p.c), p.precision, &bias, p.b_scale, p.a_scale, p.scale};
  }
  const ProductArguments a = arguments_of(p);
  if (suits_direct(a)) return launch_direct(KernelName::product_direct, a, p.precision);
  if (a.rows == 1) return launch_tiled(KernelName::product_one_row, Tile::one_row, a, p.precision);
  if (a.rows <= kFewRows) return launch_tiled(KernelName::product_few_rows, Tile::few_rows, a, p.precision);
  suits_large(a, p.precision) ? launch_tiled(KernelName::product_large, Tile::large, a, p.precision)
                              : launch_tiled(KernelName::product_small, Tile::small, a, p.precision);
}

void multiply_part(const Product& product, const View& chains, bool is_last) {
  ProductArguments a = arguments_of(product);
  a.chains = chains.data, a.chain_rows = chains.shape[2], a.finish = is_last;
  launch_tiled(KernelName::product_running, Tile::small, a, product.precision);
}

void matmul(const View& a, const View& b, const View* bias, const View& out, DType precision) {
  const View each_row = bias ? bias_along(*bias, -1, out) : View();
  multiply({a, b, out, precision, bias ? &each_row : nullptr});
}

}  // namespace sb::cuda
