// From a case to the call that a primitive would make. cases.py draws the arguments.
#include <stdexcept>

#include "case.h"
#include "cpu/drivers/adam.h"
#include "cpu/drivers/attention.h"
#include "cpu/drivers/convolution.h"
#include "cpu/drivers/elementwise.h"
#include "cpu/drivers/exact.h"
#include "cpu/drivers/formula.h"
#include "cpu/drivers/matmul.h"
#include "cpu/drivers/movement.h"
#include "cpu/drivers/ordering.h"
#include "cpu/drivers/packed_convolution.h"
#include "cpu/drivers/packed_matmul.h"
#include "cpu/drivers/pooling.h"
#include "cpu/drivers/random.h"
#include "cpu/drivers/recurrent.h"
#include "cpu/drivers/reduce.h"
#include "cpu/drivers/rowwise.h"
#include "cpu/drivers/scatter.h"
#include "cpu/drivers/solving.h"
#include "cpu/drivers/sparse.h"
#include "cpu/drivers/spectral.h"
#include "cpu/runtime/scratch.h"

namespace sb::test {
namespace {

int axis_of(const Case& c) { return static_cast<int>(c.integer("axis")); }
Binary binary_of(const Case& c) { return c.choice<Binary>("op", {SB_BINARY(SB_NAME)}); }

void run_unary(const Case& c) { unary(c.choice<Unary>("op", {SB_UNARY(SB_NAME)}), c["x"], c["out"]); }
void run_binary(const Case& c) { binary(binary_of(c), c["a"], c["b"], c["out"]); }
void run_scan(const Case& c) { scan(binary_of(c), c["x"], axis_of(c), c["out"]); }
void run_scatter(const Case& c) { scatter(binary_of(c), c["out"], axis_of(c), c["index"], c["source"]); }

void run_copy(const Case& c) { copy(c["x"], c["out"]); }
void run_gather(const Case& c) { gather(c["x"], axis_of(c), c["index"], c["out"]); }
void run_choose(const Case& c) { choose(c["test"], c["yes"], c["no"], c["out"]); }
void run_convert(const Case& c) { convert(c["x"], c["out"]); }

void run_integer(const Case& c) {
  const auto op = c.choice<IntegerOp>(
      "op", {"add", "subtract", "multiply", "floor_divide", "remainder", "maximum", "minimum"});
  integer_arithmetic(op, c["a"], c["b"], c["out"]);
}

void run_compare(const Case& c) {
  compare(c.choice<Comparison>("op", {"equal", "not_equal", "less", "less_equal"}), c["a"], c["b"], c["out"]);
}

Fold fold_of(const Case& c) { return c.choice<Fold>("op", {"maximum", "minimum", "add", "multiply"}); }
void run_fold(const Case& c) { fold(fold_of(c), c["x"], c["out"]); }
void run_extreme_position(const Case& c) { extreme_position(fold_of(c), c["x"], axis_of(c), c["out"]); }
void run_argsort(const Case& c) { argsort(c["x"], axis_of(c), c.flag("descending"), c["out"]); }
void run_integer_scan(const Case& c) { integer_scan(c["x"], axis_of(c), c["out"]); }

void run_matmul(const Case& c) {
  matmul(c["a"], c["b"], c.optional("bias"), c["out"], c.flag("wide") ? DType::float64 : c["a"].dtype);
}

void run_sparse_matmul(const Case& c) {
  sparse_matmul(c["starts"], c["ends"], c["places"], c["values"], c["b"], c["out"]);
}

void run_lu(const Case& c) { lu_factor(c["a"], c["out"], c["pivots"], c["info"]); }
void run_cholesky(const Case& c) { cholesky(c["a"], c["out"], c["info"]); }
void run_row_order(const Case& c) { row_order(c["pivots"], c.flag("backwards"), c["out"]); }

void run_solve_triangular(const Case& c) {
  solve_triangular(c["a"], c["b"], c.flag("upper"), c.flag("unit"), c["out"]);
}

void run_sum(const Case& c) {
  sum(c["x"], c.choice<Term>("term", {"value", "squared_deviation"}), c["centres"], c["out"]);
}

void run_softmax(const Case& c) {
  softmax(c.choice<Softmax>("kind", {"plain", "safe", "log"}), c["x"], axis_of(c), c["out"]);
}

void run_norm(const Case& c) {
  layer_norm({c.real("eps"), c.optional("weight"), c.optional("bias"), c.optional_data("centres"),
              c.optional_data("scales")},
             c["x"], c["out"]);
}

void run_standardise(const Case& c) {
  standardise({c["x"], c["centre"], c["scale"], c["weight"], c["bias"]}, c["out"]);
}

Attention attention_of(const Case& c) {
  return {c["q"], c["k"], c["v"], c.optional("mask"), c.flag("causal"), c.real("scale")};
}
void run_attention(const Case& c) { attention(attention_of(c), c["out"], c.optional_data("log_sums")); }
void run_attention_backward(const Case& c) {
  attention_backward(attention_of(c), c["grad"], c["out"], c["dk"], c["dv"]);
}
void run_masked_attention(const Case& c) { masked_attention(attention_of(c), c.real("cutoff"), c["out"]); }
void run_masked_attention_backward(const Case& c) {
  masked_attention_backward(attention_of(c), c.real("cutoff"), c["grad"], c["out"], c["dk"], c["dv"]);
}

// `sizes` has the rows of each step.
void run_recurrent(const Case& c) {
  const View &x = c["x"], &y = c["out"];
  const bool lstm = c.optional("c") != nullptr;
  Recurrent layer{c.choice<Cell>("cell", {"lstm", "gru", "blending_gru"}),
                  c.flag("reverse"),
                  {},
                  x.matrix(),
                  y.matrix(),
                  c["w_x"].matrix(),
                  c["w_h"].matrix(),
                  c.optional("bias_x"),
                  c.optional("bias_h"),
                  c["h"].matrix(),
                  lstm ? c["c"].matrix() : Matrix{},
                  c["h_out"].matrix(),
                  lstm ? c["c_out"].matrix() : Matrix{},
                  c.optional("late_bias"),
                  c.optional_data("saved")};
  if (c.flag("only_last")) layer.y.data = nullptr;
  int64_t t = 0;
  for (const int64_t rows : c.integers("sizes")) {
    layer.steps.push_back({rows, t * x.strides[0], t * y.strides[0]});
    ++t;
  }
  recurrent(layer);
}

void run_recurrent_backward(const Case& c) {
  recurrent_backward({c.optional("dc") ? Cell::lstm : Cell::gru, c.flag("reverse"), c.integers("sizes"),
                      c["dh"].shape[0], c["dy"].matrix(), c["w_h"].matrix(), c["saved"].data, c["dh"].data,
                      c.optional_data("dc"), c["out"].data, c.optional_data("d_from_h")});
}

// Each axis lists the start, count, step and divisor of one window after another.
void run_pooling(const Case& c) {
  Windows windows;
  for (size_t axis = 0; axis < windows.size(); ++axis) {
    const std::vector<int64_t> n = c.integers("axis" + std::to_string(axis));
    for (size_t i = 0; i + 3 < n.size(); i += 4)
      windows[axis].push_back({n[i], n[i + 1], n[i + 2], n[i + 3]});
  }
  c.flag("average") ? pool_average(c["x"], windows, c["out"])
                    : pool_max(c["x"], windows, c["out"], c.optional("indices"));
}

std::array<ConvolutionAxis, kSpatialAxes> axes_of(const Case& c) {
  std::array<ConvolutionAxis, kSpatialAxes> axes;
  for (int i = 0; i < kSpatialAxes; ++i) {
    const std::vector<int64_t> n = c.integers("axis" + std::to_string(i));
    axes[i] = {n.at(0), n.at(1), n.at(2), n.at(3), n.at(4)};
  }
  return axes;
}

void run_packed_convolution(const Case& c) {
  const Matrix weights = transposed(c["weights"].matrix());
  const Scratch<char> storage(panels_for(weights).bytes());
  packed_convolution(c["x"], pack_panels(weights, storage.data()), c.optional("bias"), axes_of(c), c["out"],
                     nullptr);
}

void run_packed_matmul(const Case& c) {
  Epilogue epilogue;
  if (const View* statistic = c.optional("statistic")) {
    const Matrix each{statistic->data, statistic->dtype, c["out"].shape[0], statistic->shape[0], 0, 1};
    epilogue.standardise = {{each, each, each, each}};
  }
  if (c.optional("residual")) epilogue.residual = c["residual"].matrix();
  epilogue.relu = c.flag("relu");
  const Formula gate{2, {{Step::Kind::binary, static_cast<int>(Binary::multiply), {0, 1, 0}}}};
  if (c.optional("gate")) {
    epilogue.formula = &gate;
    epilogue.operands[1] = c["gate"].matrix();
  }
  if (c.flag("norm")) epilogue.norm = {1e-5, nullptr, c.optional("bias"), nullptr, nullptr};
  const Scratch<char> storage(panels_for(c["b"].matrix()).bytes());
  packed_matmul(c["a"], pack_panels(c["b"].matrix(), storage.data()), c.optional("bias"), c["out"],
                &epilogue);
}

void run_convolution(const Case& c) {
  const std::array<ConvolutionAxis, kSpatialAxes> axes = axes_of(c);
  if (c.optional("grad"))
    return convolution_weight_gradient(c["x"], c["out"].matrix(), c.integer("groups"), axes, c["grad"]);
  convolution(c["x"], c["weights"].matrix(), c.optional("bias"), c.integer("groups"), axes, c["out"]);
}

// One step of each kind: exact(a, b, c) + tanh(a) * 0.3 + c ((a - b) 0.3), where the case names the exact
// function.
void run_formula(const Case& c) {
  using Kind = Step::Kind;
  const auto number = [](auto op) { return static_cast<int>(op); };
  Formula formula{3,
                  {{Kind::exact, c.choice<int>("op", {SB_EXACT(SB_NAME)}), {0, 1, 2}},
                   {Kind::unary, number(Unary::tanh), {0, 0, 0}},
                   {.constant = 0.3},
                   {Kind::binary, number(Binary::multiply), {4, 5, 4}},
                   {Kind::binary, number(Binary::add), {3, 6, 3}},
                   {Kind::binary, number(Binary::subtract), {0, 1, 0}},
                   {Kind::binary, number(Binary::multiply), {8, 5, 8}},
                   {Kind::binary, number(Binary::multiply), {2, 9, 2}},
                   {Kind::binary, number(Binary::add), {7, 10, 7}}}};
  for (Step& step : formula.steps) step.rounds = step.kind != Kind::constant && c.flag("round_each_step");
  std::array<View, kFormulaInputs> inputs;
  inputs.fill(c["a"]);
  inputs[1] = c["b"];
  inputs[2] = c["c"];
  evaluate(formula, inputs, c["out"]);
}

void run_adam(const Case& c) {
  adam({c.real("beta1"), 0.999, 0.99, 0.3, 1e-8, -0.01}, c["grad"], c["out"], c["mean"], c["square"]);
}

void run_spectral(const Case& c) {
  const auto kind = c.choice<Factoring>("kind", {"householder", "householder_product", "qr", "eigh", "svd"});
  const View &a = c["a"], *tau = c.optional("tau");
  std::array<void*, kFactors> results{c["out"].data, c.optional_data("right")};
  if (kind == Factoring::qr || kind == Factoring::svd)
    results = {c.optional_data("left"), results[0], results[1]};
  factorise(spectral_problem(kind, a.shape[-2], a.shape[-1], c.flag("full"), c.flag("vectors"),
                             tau ? tau->shape[-1] : 0, tau ? c["out"].shape[-1] : 0),
            a, tau, results);
}

void run_random(const Case& c) {
  const std::vector<int64_t> key = c.integers("key");
  const auto word = [&](int i) { return static_cast<uint64_t>(key.at(i)); };
  Draw stream{word(0), word(1), word(2), c.flag("normal"), {}};
  for (int axis = 0; axis < c["out"].ndim(); ++axis) {
    const View* ids = c.optional("ids" + std::to_string(axis));
    stream.axes.push_back(
        ids ? Coordinates{static_cast<const uint64_t*>(ids->data), ids->ndim() == 2 ? ids->shape[1] : 0}
            : Coordinates{});
  }
  draw(stream, c["out"]);
}

}  // namespace

void run(const Case& c) {
  static const std::map<std::string, void (*)(const Case&)> families{
      {"adam", run_adam},
      {"argsort", run_argsort},
      {"attention", run_attention},
      {"attention_backward", run_attention_backward},
      {"binary", run_binary},
      {"cholesky", run_cholesky},
      {"choose", run_choose},
      {"compare", run_compare},
      {"convert", run_convert},
      {"convolution", run_convolution},
      {"copy", run_copy},
      {"extreme_position", run_extreme_position},
      {"fold", run_fold},
      {"formula", run_formula},
      {"gather", run_gather},
      {"integer", run_integer},
      {"integer_scan", run_integer_scan},
      {"lu", run_lu},
      {"masked_attention", run_masked_attention},
      {"masked_attention_backward", run_masked_attention_backward},
      {"matmul", run_matmul},
      {"norm", run_norm},
      {"packed_convolution", run_packed_convolution},
      {"packed_matmul", run_packed_matmul},
      {"pooling", run_pooling},
      {"random", run_random},
      {"recurrent", run_recurrent},
      {"recurrent_backward", run_recurrent_backward},
      {"row_order", run_row_order},
      {"scan", run_scan},
      {"scatter", run_scatter},
      {"softmax", run_softmax},
      {"solve_triangular", run_solve_triangular},
      {"spectral", run_spectral},
      {"sparse_matmul", run_sparse_matmul},
      {"standardise", run_standardise},
      {"sum", run_sum},
      {"unary", run_unary},
  };
  const auto found = families.find(c.family);
  if (found == families.end()) throw std::invalid_argument("no family is called " + c.family);
  found->second(c);
}

}  // namespace sb::test
