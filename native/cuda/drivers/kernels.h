// Every kernel but the formulas, which elementwise.cpp spells out as it meets them.
#pragma once

#include <string>
#include <vector>

#include "base/formula.h"
#include "cuda/runtime/launch.h"

namespace sb::cuda {

// Each has a name, a header and a type. One whose type names T comes in float and in double.
// clang-format off
#define SB_CUDA_KERNELS(X) \
  X(upload, movement, "Upload") \
  X(copy, movement, "Copy") \
  X(gather, movement, "Gather") \
  X(arange, movement, "Arange") \
  X(scatter, scatter, "Scatter") \
  X(integer_arithmetic, exact, "IntegerArithmetic") \
  X(compare, exact, "Compare") \
  X(choose, exact, "Choose") \
  X(cast_to_integer, exact, "CastToInteger") \
  X(standardise, elementwise, "Standardise<T>") \
  X(adam, adam, "Adam<T>") \
  X(draw, random, "DrawValues<T>") \
  X(sum_rows, reduce, "SumRows") \
  X(sum_columns, reduce, "SumColumns") \
  X(scan, reduce, "Scan") \
  X(fold, ordering, "FoldTerms") \
  X(sort_keys, ordering, "SortKeys") \
  X(merge_runs, ordering, "MergeRuns") \
  X(softmax, rowwise, "SoftmaxRows<T>") \
  X(softmax_gradient, rowwise, "SoftmaxGradient<T>") \
  X(layer_norm, rowwise, "LayerNorm<T>") \
  X(pool_average, pooling, "PoolAverage") \
  X(pool_maximum, pooling, "PoolMaximum") \
  X(lu_factor, solving, "LuFactor") \
  X(cholesky, solving, "Cholesky") \
  X(solve_triangular, solving, "SolveTriangular") \
  X(row_order, solving, "RowOrder") \
  X(cell_forward, recurrent, "CellForward<T>") \
  X(cell_backward, recurrent, "CellBackward<T>") \
  X(qr, spectral, "Factorise<Factoring::qr>") \
  X(eigh, spectral, "Factorise<Factoring::eigh>") \
  X(svd, spectral, "Factorise<Factoring::svd>") \
  X(product_direct, product, "DirectProduct<T, Strided>") \
  X(product_one_row, product, "TiledProduct<T, Tile::one_row, Strided>") \
  X(product_few_rows, product, "TiledProduct<T, Tile::few_rows, Strided>") \
  X(product_small, product, "TiledProduct<T, Tile::small, Strided>") \
  X(product_large, product, "TiledProduct<T, Tile::large, Strided>") \
  X(product_running, product, "TiledProduct<T, Tile::small, Strided, true>") \
  X(convolution_direct, product, "DirectProduct<T, ByPosition>") \
  X(convolution_small, product, "TiledProduct<T, Tile::small, ByPosition>") \
  X(convolution_large, product, "TiledProduct<T, Tile::large, ByPosition>") \
  X(weight_gradient_few_rows, product, "TiledProduct<T, Tile::few_rows, ByWeight>") \
  X(weight_gradient_small, product, "TiledProduct<T, Tile::small, ByWeight>") \
  X(add_pieces, product, "AddPieces<T>")
// clang-format on

#define SB_ENUMERATOR(name, header, type) name,
enum class KernelName : uint8_t { SB_CUDA_KERNELS(SB_ENUMERATOR) };
#undef SB_ENUMERATOR

// For data of this dtype, where that matters.
const Kernel& kernel(KernelName name, DType dtype = DType::float32);

const Kernel& formula_kernel(const Formula& formula, DType dtype);

struct NamedSource {
  std::string name, source;
};
std::vector<NamedSource> listed_kernels();

}  // namespace sb::cuda
