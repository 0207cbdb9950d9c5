#include "drivers/formula.h"

#include <cmath>

#include "drivers/rows.h"
#include "drivers/runs.h"
#include "runtime/isa.h"
#include "runtime/scratch.h"

namespace sb {
namespace {

// A run of values, or one value that stands for the whole run.
template <class T>
struct Value {
  const T* data;
  bool varies;
};

template <class T>
void run_exact(Exact op, const T* a, const T* b, const T* c, T* y, int64_t n) {
  const auto each = [=](auto f) {
    for (int64_t i = 0; i < n; ++i) y[i] = f(a[i], b[i], c[i]);
  };
  switch (op) {
    case Exact::abs: return each([](T x, T, T) { return std::abs(x); });
    case Exact::floor: return each([](T x, T, T) { return std::floor(x); });
    case Exact::copysign: return each([](T x, T sign, T) { return std::copysign(x, sign); });
    case Exact::fmod: return each([](T x, T divisor, T) { return std::fmod(x, divisor); });
    case Exact::less: return each([](T l, T r, T) { return l < r ? T(1) : T(0); });
    case Exact::less_equal: return each([](T l, T r, T) { return l <= r ? T(1) : T(0); });
    case Exact::equal: return each([](T l, T r, T) { return l == r ? T(1) : T(0); });
    case Exact::where: return each([](T test, T yes, T no) { return test != 0 ? yes : no; });
  }
}

// `spare` has room for three runs.
template <class T>
void run_step(const Kernels<T>& k, const Step& step, const Value<T>* values, T* spare, T* y, int64_t n) {
  const Value<T>&a = values[step.operands[0]], &b = values[step.operands[1]];
  switch (step.kind) {
    case Step::Kind::constant: *y = static_cast<T>(step.constant); return;
    case Step::Kind::unary: return k.unary[step.op](a.data, y, n);
    case Step::Kind::binary: return k.binary[step.op](a.data, a.varies, b.data, b.varies, y, n);
    case Step::Kind::exact: break;
  }
  const auto whole = [&](int i) -> const T* {
    const Value<T>& value = values[step.operands[i]];
    if (value.varies) return value.data;
    std::fill_n(spare + i * kRun, n, *value.data);
    return spare + i * kRun;
  };
  run_exact(static_cast<Exact>(step.op), whole(0), whole(1), whole(2), y, n);
}

template <class T>
void evaluate_in(const Formula& formula, const std::array<const View*, kFormulaInputs + 1>& views) {
  const Kernels<T>& k = kernels<T>();
  const View& out = *views[0];
  const auto steps = static_cast<int64_t>(formula.steps.size()), count = formula.inputs + steps;
  const bool rounds = formula.round_each_step && out.dtype != kDTypeOf<T>;
  const double cycles = kArithmeticCycles * static_cast<double>(steps);
  for_each_run<kFormulaInputs + 1>(views, cycles, [&](int64_t n, const auto& at, const auto& strides) {
    const Scratch<T> storage((count + 3) * kRun);
    const Scratch<Value<T>> values(count);
    T* row = storage.data();
    for (int i = 1; i <= formula.inputs; ++i, row += kRun) {
      const bool varies = strides[i] != 0;
      values[i - 1] = {read_row(k, views[i]->at(at[i]), views[i]->dtype, strides[i], varies ? n : 1, row),
                       varies};
    }
    T* const spare = row + steps * kRun;
    write_row(k, out.at(at[0]), out.dtype, strides[0], n, spare - kRun, [&](T* result) {
      for (int64_t i = 0; i < steps; ++i, row += kRun) {
        const Step& step = formula.steps[i];
        const bool computed = step.kind != Step::Kind::constant, last = i == steps - 1;
        const bool varies = computed && std::any_of(step.operands.begin(), step.operands.end(),
                                                    [&](int operand) { return values[operand].varies; });
        T* const y = last && varies ? result : row;
        run_step(k, step, values.data(), spare, y, varies ? n : 1);
        if (rounds && computed) k.round(y, out.dtype, varies ? n : 1);
        if (last && !varies) std::fill_n(result, n, T{*y});
        values[formula.inputs + i] = {y, varies};
      }
    });
  });
}

}  // namespace

void evaluate(const Formula& formula, const std::array<View, kFormulaInputs>& inputs, const View& out) {
  std::array<const View*, kFormulaInputs + 1> views{&out};
  for (int i = 0; i < kFormulaInputs; ++i) views[i + 1] = &inputs[i];
  with_compute_type(out.dtype, [&]<class T>(T) { evaluate_in<T>(formula, views); });
}

}  // namespace sb
