// One batch of matrix products. Matmul, convolution, attention and the recurrent layers use it.
#pragma once

#include "cuda/drivers/layout.h"

namespace sb::cuda {

// c = round((a a_scale) (b b_scale) scale) + bias, computed in `precision`. The views have equal leading
// shapes, and the bias has the shape of c. It may be c itself.
struct Product {
  View a, b, c;
  DType precision;
  const View* bias = nullptr;
  double a_scale = 1, b_scale = 1, scale = 1;
};

void multiply(const Product& product);

// For a product whose terms arrive in parts, at most kBlockTerms in all. Every part but the last has a
// multiple of kChains terms. `chains` is dense [batches, kChains, most rows, cols], and starts as zeros. Only
// the last part writes c.
void multiply_part(const Product& product, const View& chains, bool is_last);

// The steps of `multiply`, for a caller with a right factor or a result that no view can describe.
ProductArguments arguments_of(const Product& product);
bool suits_direct(const ProductArguments& a);
bool suits_large(const ProductArguments& a, DType precision);
void launch_direct(KernelName name, ProductArguments a, DType precision);
void launch_tiled(KernelName name, Tile tile, ProductArguments a, DType precision);

// A vector as the bias of each row, or of each column, of c.
View bias_along(const View& vector, int axis, const View& c);

}  // namespace sb::cuda
