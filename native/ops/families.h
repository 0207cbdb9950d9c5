// The rules behind the list of primitives. Each is in the file of its family.
#pragma once

#include "base/exact.h"
#include "ops/primitive.h"

namespace sb::ops {

// view.cpp
Primitive define_reshape(const char* name);
Primitive define_permute(const char* name);
Primitive define_slice(const char* name);
Primitive define_pick(const char* name);
Primitive define_broadcast(const char* name);

// creation.cpp
Primitive define_empty(const char* name);
Primitive define_arange(const char* name);
Primitive define_size(const char* name);
Primitive define_vector(const char* name);

// movement.cpp
Primitive define_copy(const char* name);
Primitive define_concatenate(const char* name);
Primitive define_gather(const char* name);

// elementwise.cpp
Primitive define_unary(const char* name, Unary op);
Primitive define_binary(const char* name, Binary op);

// exact.cpp
Primitive define_integer(const char* name, IntegerOp op);
Primitive define_comparison(const char* name, Comparison op);
Primitive define_where(const char* name);
Primitive define_convert(const char* name);

// ordering.cpp
Primitive define_argsort(const char* name);
Primitive define_extreme_position(const char* name, Fold op);

// reduce.cpp
Primitive define_integer_scan(const char* name);
Primitive define_sum(const char* name);
Primitive define_fold(const char* name, Fold op);
Primitive define_scan(const char* name, Binary op);

// rowwise.cpp
Primitive define_softmax(const char* name, Softmax kind);
Primitive define_layer_norm(const char* name, bool with_statistics);
Primitive define_standardise(const char* name);

// matmul.cpp
Primitive define_matmul(const char* name);
Primitive define_linear(const char* name);

// sparse.cpp
Primitive define_sparse_matmul(const char* name);

// solving.cpp
Primitive define_lu_factor(const char* name);
Primitive define_cholesky(const char* name);
Primitive define_solve_triangular(const char* name);
Primitive define_row_order(const char* name);

// attention.cpp
Primitive define_attention(const char* name, bool with_log_sums);
Primitive define_attention_backward(const char* name);
Primitive define_masked_attention(const char* name);
Primitive define_masked_attention_backward(const char* name);

// recurrent.cpp
Primitive define_recurrent(const char* name);
Primitive define_recurrent_backward(const char* name);

// convolution.cpp
Primitive define_convolution(const char* name);
Primitive define_convolution_weight_gradient(const char* name);

// pooling.cpp
Primitive define_pool_average(const char* name);
Primitive define_pool_max(const char* name);

// spectral.cpp
Primitive define_householder(const char* name);
Primitive define_householder_product(const char* name);
Primitive define_qr(const char* name);
Primitive define_eigh(const char* name);
Primitive define_svd(const char* name);

// scatter.cpp, random.cpp, adam.cpp
Primitive define_scatter(const char* name, Binary op);
Primitive define_draw(const char* name);
Primitive define_adam(const char* name);

}  // namespace sb::ops
