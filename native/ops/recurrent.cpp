// One direction of an LSTM or GRU layer, and its gradients.
#include "cpu/drivers/recurrent.h"

#include "cpu/drivers/exact.h"
#include "ops/families.h"
#include "ops/rule.h"

namespace sb::ops {
namespace {

void check_packing(const View& x, int64_t rows, Integers sizes) {
  int64_t total = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > rows) {
      fail("batch sizes must not grow, nor pass the state's rows, but ", size, " follows ", rows);
    }
    total += size;
    rows = size;
  }
  if (total != x.shape[0]) {
    fail("batch sizes add up to ", total, ", but the packed input has ", x.shape[0], " rows");
  }
}

struct Forward : Rule {
  using Rule::Rule;
  enum Result : uint8_t { kOutput, kLastH, kLastC, kSaved };
  const View& x = array("x");
  const View* out = optional_target("y");
  const View& h = array("h");
  const View* c = optional_array("c");
  const View& w_x = array("w_x");
  const Panels* packed_x = its_panels();
  const View& w_h = array("w_h");
  const Panels* packed_h = its_panels();
  const View *bias_x = optional_array("bias_x"), *bias_h = optional_array("bias_h");
  bool reverse = flag("reverse");
  std::optional<Integers> batch_sizes = optional_integers("batch_sizes");
  const View* bias = optional_array("bias");
  bool save = flag("save");
  bool blends = flag("blends");
  Cell cell = c ? Cell::lstm : blends ? Cell::blending_gru : Cell::gru;

  void types(Results& y) const {
    check_float("the input", x.dtype);
    for (const View* other : {out, &h, &w_x, &w_h, c, bias_x, bias_h}) {
      if (other && other->dtype != x.dtype) {
        fail_type("the input is ", name_of(x.dtype), ", but a weight or state is ", name_of(other->dtype));
      }
    }
    check_ndim("the state", h, 2);
    check_ndim("the input", x, batch_sizes ? 2 : 3);
    if (bias && !c) fail("only an LSTM takes a single bias");
    if (blends && (c || save)) fail("only a GRU blends, and it saves nothing for a backward pass");
    if (!out) y.add_none();
    y.add(x.dtype, 2);
    c ? y.add(x.dtype, 2) : y.add_none();
    if (save) y.add(compute_dtype(x.dtype), 2);
  }

  void shapes(Results& y) const {
    const int64_t hidden = h.shape[1], inputs = x.shape[-1];
    if (std::max(hidden, inputs) > kBlockTerms)
      fail("a fused layer takes at most ", kBlockTerms, " features");
    const int64_t gates = gate_width(cell, hidden);
    Dims shape = x.shape;
    shape[-1] = hidden;
    check_shape("the output", out, shape);
    check_shape("the cell state", c, h.shape);
    check_shape("the input weight", &w_x, {gates, inputs});
    check_shape("the hidden weight", &w_h, {gates, hidden});
    check_shape("the input bias", bias_x, {gates});
    check_shape("the hidden bias", bias_h, {gates});
    check_shape("the bias", bias, {gates});
    batch_sizes ? check_packing(x, h.shape[0], *batch_sizes)
                : check_shape("the input", &x, {x.shape[0], h.shape[0], inputs});
    y[kLastH].shape = y[kLastC].shape = h.shape;
    if (save) y[kSaved].shape = {x.shape.first(x.ndim() - 1).product(), saved_width(cell, hidden)};
    y.depth = static_cast<double>(gates);
  }

  [[nodiscard]] std::vector<TimeStep> steps() const {
    const int64_t y_step = out ? out->strides[0] : 0;
    std::vector<TimeStep> result(batch_sizes ? batch_sizes->size() : x.shape[0]);
    int64_t start = 0;
    for (size_t t = 0; t < result.size(); ++t) {
      result[t] = {batch_sizes ? (*batch_sizes)[t] : h.shape[0], start * x.strides[0], start * y_step};
      start += batch_sizes ? result[t].rows : 1;
    }
    return result;
  }

  void run(const Results& y, const auto& driver) const {
    const Matrix output = out ? y[kOutput].matrix() : Matrix{nullptr, x.dtype, 0, 0, 0, 0};
    driver({cell, reverse, steps(), x.matrix(), output, w_x.matrix(), w_h.matrix(), bias_x, bias_h,
            h.matrix(), c ? c->matrix() : Matrix{}, y[kLastH].matrix(), c ? y[kLastC].matrix() : Matrix{},
            bias, y.data_or_null(kSaved), packed_x, packed_h});
  }
  void on_cpu(const Results& y) const { run(y, recurrent); }
  void on_cuda(const Results& y) const { run(y, cuda::recurrent); }
};

struct Backward : Rule {
  using Rule::Rule;
  enum Result : uint8_t { kFromX, kFromH, kFirstH, kFirstC };
  const View &saved = array("saved"), &dy = array("dy"), &dh = array("dh");
  const View* dc = optional_array("dc");
  const View& w_h = array("w_h");
  bool reverse = flag("reverse");
  Integers batch_sizes = integers("batch_sizes");
  Cell cell = dc ? Cell::lstm : Cell::gru;

  void types(Results& y) const {
    check_float("the weight", w_h.dtype);
    check_float("the output's gradient", dy.dtype);
    check_ndim("the state's gradient", dh, 2);
    check_ndim("packed input", dy, 2);
    const DType type = compute_dtype(w_h.dtype);
    y.add(type, 2);
    dc ? y.add_none() : y.add(type, 2);
    y.add(type, 2);
    dc ? y.add(type, 2) : y.add_none();
  }

  void shapes(Results& y) const {
    const int64_t hidden = dh.shape[1], gates = gate_width(cell, hidden);
    check_packing(dy, dh.shape[0], batch_sizes);
    check_shape("the output's gradient", &dy, {dy.shape[0], hidden});
    check_shape("the cell state's gradient", dc, dh.shape);
    check_shape("the hidden weight", &w_h, {gates, hidden});
    check_shape("the saved gates", &saved, {dy.shape[0], saved_width(cell, hidden)});
    if (saved.dtype != y[kFromX].dtype || !is_row_major(saved)) {
      fail("the saved gates must be as the forward pass gave them");
    }
    y[kFromX].shape = y[kFromH].shape = {dy.shape[0], gates};
    y[kFirstH].shape = y[kFirstC].shape = dh.shape;
    y.depth = static_cast<double>(gates);
  }

  void run(const Results& y, const auto& widen, const auto& driver) const {
    widen(dh, y[kFirstH]);
    if (dc) widen(*dc, y[kFirstC]);
    driver({cell,
            reverse,
            {batch_sizes.begin(), batch_sizes.end()},
            dh.shape[0],
            dy.matrix(),
            w_h.matrix(),
            saved.data,
            y[kFirstH].data,
            y[kFirstC].data,
            y[kFromX].data,
            y[kFromH].data});
  }
  void on_cpu(const Results& y) const { run(y, convert, recurrent_backward); }
  void on_cuda(const Results& y) const { run(y, cuda::convert, cuda::recurrent_backward); }
};

}  // namespace

Primitive define_recurrent(const char* name) { return define<Forward>(name); }
Primitive define_recurrent_backward(const char* name) { return define<Backward>(name); }

}  // namespace sb::ops
