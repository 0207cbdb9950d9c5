// Each of these has the meaning and the bits of its namesake in cpu/drivers/, where it is described. It runs
// inside a cuda::Call, and only queues kernels. So a bad index or a division by zero stops the kernel, and is
// raised when the stream is next waited for.
//
// Arrays are on the device. Only an elementwise driver also takes inputs of one value from the host.
#pragma once

#include <span>

#include "base/exact.h"
#include "base/formula.h"
#include "base/problems.h"
#include "base/spectral.h"

namespace sb::cuda {

// elementwise.cpp
void evaluate(const Formula& formula, std::span<const View> inputs, const View& out);
void standardise(const std::array<View, 5>& operands, const View& out);
void integer_arithmetic(IntegerOp op, const View& a, const View& b, const View& out);
void compare(Comparison op, const View& a, const View& b, const View& out);
void choose(const View& test, const View& yes, const View& no, const View& out);
void convert(const View& x, const View& out);
void copy(const View& x, const View& out);
void adam(const AdamRates& rates, const View& grad, const View& param, const View& mean, const View& square);

// movement.cpp
View upload(const View& dense);  // from the host, as the arguments of kernels
void gather(const View& x, int axis, const View& index, const View& out);
void scatter(Binary op, const View& out, int axis, const View& index, const View& source);
void arange(const View& out);
void draw(const Draw& stream, const View& out);

// reduce.cpp
void sum(const View& x, const View* centres, double divisor, const View& out);  // `out` has any float dtype
void scan(Binary op, const View& x, int axis, const View& out);                 // of integers too
void fold(Fold op, const View& x, const View& out);
void extreme_position(Fold op, const View& x, int axis, const View& out);
void argsort(const View& x, int axis, bool descending, const View& out);

// rowwise.cpp
void softmax(Softmax kind, const View& x, int axis, const View& out);
void layer_norm(const Norm& norm, const View& x, const View& out);

// product.cpp
void matmul(const View& a, const View& b, const View* bias, const View& out, DType precision);

// solving.cpp
void lu_factor(const View& a, const View& lu, const View& pivots, const View& info);
void cholesky(const View& a, const View& lower, const View& info);
void solve_triangular(const View& a, const View& b, bool upper, bool unit, const View& out);
void row_order(const View& pivots, bool backwards, const View& out);

// convolution.cpp
void convolution(const View& x, const Matrix& weights, const View* bias, int64_t groups,
                 const std::array<ConvolutionAxis, kSpatialAxes>& axes, const View& out);
void convolution_weight_gradient(const View& x, const Matrix& weights, int64_t groups,
                                 const std::array<ConvolutionAxis, kSpatialAxes>& axes, const View& grad);

// pooling.cpp
void pool_average(const View& x, const Windows& windows, const View& out);
void pool_max(const View& x, const Windows& windows, const View& out, const View* indices);

// attention.cpp
void attention(const Attention& problem, const View& out, void* log_sums);
void attention_backward(const Attention& problem, const View& grad, const View& dq, const View& dk,
                        const View& dv);

// spectral.cpp
void factorise(const SpectralProblem& problem, const View& a, const View* tau,
               const std::array<void*, kFactors>& results);

// recurrent.cpp
void recurrent(const Recurrent& layer);
void recurrent_backward(const RecurrentBackward& layer);

}  // namespace sb::cuda
