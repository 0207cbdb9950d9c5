#include <cstring>

#include "cuda/drivers/drivers.h"
#include "cuda/drivers/layout.h"

namespace sb::cuda {
namespace {

static_assert(MapArguments::kInputs == kFormulaInputs);

template <class Op = int>
void launch_map(const Kernel& kernel, std::span<const View> inputs, const View& out, Op op = {}) {
  if (out.size() == 0) return;
  MapArguments a{
      .count = out.size(), .op = static_cast<int>(op), .out = elements_of(&out), .inputs = {}, .layout = {}};
  std::array<const View*, MapArguments::kInputs + 1> views{&out};
  for (size_t i = 0; i < inputs.size(); ++i) {
    const View& input = inputs[i];
    const bool on_host = input.device == Device::cpu;
    a.inputs[i] = {elements_at(on_host ? nullptr : input.data, input.dtype), 0};
    if (on_host) std::memcpy(&a.inputs[i].bits, input.data, size_of(input.dtype));
    views[i + 1] = on_host ? nullptr : &input;
  }
  a.layout = layout_of(loop_over<MapArguments::kInputs + 1>(out.shape, memory_order(out), views));
  kernel.launch(ceil_div(a.count, int64_t{kBlockThreads} * MapArguments::kEach), kBlockThreads, a);
}

}  // namespace

void evaluate(const Formula& formula, std::span<const View> inputs, const View& out) {
  launch_map(formula_kernel(formula, out.dtype), inputs.first(formula.inputs), out);
}

void standardise(const std::array<View, 5>& operands, const View& out) {
  launch_map(kernel(KernelName::standardise, out.dtype), operands, out);
}

void integer_arithmetic(IntegerOp op, const View& a, const View& b, const View& out) {
  launch_map(kernel(KernelName::integer_arithmetic), std::array{a, b}, out, op);
}

void compare(Comparison op, const View& a, const View& b, const View& out) {
  launch_map(kernel(KernelName::compare), std::array{a, b}, out, op);
}

void choose(const View& test, const View& yes, const View& no, const View& out) {
  launch_map(kernel(KernelName::choose), std::array{test, yes, no}, out);
}

void convert(const View& x, const View& out) {
  static const Formula identity{1, {{Step::Kind::unary, static_cast<int>(Unary::identity)}}};
  launch_map(is_float(out.dtype) ? formula_kernel(identity, out.dtype) : kernel(KernelName::cast_to_integer),
             {&x, 1}, out);
}

void copy(const View& x, const View& out) { launch_map(kernel(KernelName::copy), {&x, 1}, out); }

void adam(const AdamRates& rates, const View& grad, const View& param, const View& mean, const View& square) {
  launch_threads(kernel(KernelName::adam, param.dtype), param.size(),
                 AdamArguments{param.size(), rates, grad.data, param.data, mean.data, square.data});
}

}  // namespace sb::cuda
