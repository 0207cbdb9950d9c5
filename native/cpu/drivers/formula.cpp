#include "cpu/drivers/formula.h"

#include <cmath>
#include <optional>

#include "cpu/drivers/rows.h"
#include "cpu/drivers/runs.h"
#include "cpu/runtime/isa.h"
#include "cpu/runtime/scratch.h"

namespace sb {
namespace {

// A run of values, or one value that stands for the whole run.
template <class T>
struct Value {
  const T* data;
  bool varies;
};

std::optional<Condition> condition_of(Exact op) {
  switch (op) {
    case Exact::less: return Condition::less;
    case Exact::less_equal: return Condition::less_equal;
    case Exact::equal: return Condition::equal;
    case Exact::where: return Condition::where;
    default: return std::nullopt;
  }
}

// The other exact steps.
template <class T>
void run_exact(Exact op, const T* a, const T* b, T* y, int64_t n) {
  const auto each = [=](auto f) {
    for (int64_t i = 0; i < n; ++i) y[i] = f(a[i], b[i]);
  };
  switch (op) {
    case Exact::abs: return each([](T x, T) { return std::abs(x); });
    case Exact::floor: return each([](T x, T) { return std::floor(x); });
    case Exact::rint: return each([](T x, T) { return std::nearbyint(x); });
    case Exact::copysign: return each([](T x, T sign) { return std::copysign(x, sign); });
    default: return each([](T x, T divisor) { return std::fmod(x, divisor); });
  }
}

// `spare` has room for two runs.
template <class T>
void run_step(const Kernels<T>& k, const Step& step, const Value<T>* values, T* spare, T* y, int64_t n) {
  const Value<T>&a = values[step.operands[0]], &b = values[step.operands[1]];
  switch (step.kind) {
    case Step::Kind::constant: *y = static_cast<T>(step.constant); return;
    case Step::Kind::unary: return k.unary[step.op](a.data, y, n);
    case Step::Kind::binary: return k.binary[step.op](a.data, a.varies, b.data, b.varies, y, n);
    case Step::Kind::exact: break;
  }
  const auto op = static_cast<Exact>(step.op);
  if (const auto condition = condition_of(op)) {
    const Value<T>& c = values[step.operands[2]];
    const T* const operands[] = {a.data, b.data, c.data};
    const int steps[] = {a.varies, b.varies, c.varies};
    return k.run_condition(*condition, operands, steps, y, n);
  }
  const auto whole = [&](int i) -> const T* {
    const Value<T>& value = values[step.operands[i]];
    if (value.varies) return value.data;
    std::fill_n(spare + i * kRun, n, *value.data);
    return spare + i * kRun;
  };
  run_exact(op, whole(0), whole(1), y, n);
}

// The kernel of the norms takes (a - b) c d in one pass, with the same three roundings. A step that ends such
// a chain lists as many of those values as it has, and the steps before it are `absorbed`.
struct Scaling {
  std::array<int, 4> operands;
  int count, uses;
  bool absorbed;

  [[nodiscard]] bool is_fused() const { return count > 2; }
};

// One for each value. `is_half` tells whether a step that rounds changes anything.
void find_scalings(const Formula& formula, bool is_half, Scaling* scalings) {
  std::fill_n(scalings, formula.inputs + formula.steps.size(), Scaling{});
  for (const Step& step : formula.steps) {
    for (int i = 0; i < operand_count(step); ++i) ++scalings[step.operands[i]].uses;
  }
  for (int value = formula.inputs; const Step& step : formula.steps) {
    Scaling& own = scalings[value++];
    if (step.kind != Step::Kind::binary || (is_half && step.rounds)) continue;
    if (step.op == static_cast<int>(Binary::subtract)) {
      own.operands = {step.operands[0], step.operands[1]};
      own.count = 2;
    }
    for (int side = 0; step.op == static_cast<int>(Binary::multiply) && side < 2 && own.count == 0; ++side) {
      Scaling& before = scalings[step.operands[side]];
      if (before.uses != 1 || before.count == 0 || before.count == 4) continue;
      before.absorbed = true;
      own.operands = before.operands;
      own.operands[before.count] = step.operands[1 - side];
      own.count = before.count + 1;
    }
  }
}

template <class T>
void run_scaling(const Kernels<T>& k, const Scaling& scaling, const Value<T>* values, T* y, int64_t n) {
  const T weight = 1, bias = T(-0.0);  // which change no bit
  const T* operands[] = {nullptr, nullptr, nullptr, &weight, &bias};
  int steps[5] = {};
  for (int i = 0; i < scaling.count; ++i) {
    operands[i] = values[scaling.operands[i]].data;
    steps[i] = values[scaling.operands[i]].varies;
  }
  k.standardise(operands, steps, y, n);
}

bool is_one_run(const Matrix& block) {
  return block.rows == 1 || block.row_stride == block.cols * block.col_stride;
}

template <class T>
Value<T> read_block(const Kernels<T>& k, const Matrix& block, T* buffer) {
  if (is_one_run(block)) {
    const bool varies = block.col_stride != 0;
    return {
        read_row(k, block.data, block.dtype, block.col_stride, varies ? block.rows * block.cols : 1, buffer),
        varies};
  }
  if (block.col_stride == 0) {
    k.read(block.data, block.dtype, block.row_stride, buffer, block.rows);
    for (int64_t i = block.rows - 1; i >= 0; --i)
      std::fill_n(buffer + i * block.cols, block.cols, T{buffer[i]});
  } else if (is_float(block.dtype)) {
    k.read_matrix(block, buffer, block.cols);
  } else {
    for (int64_t i = 0; i < block.rows; ++i) {
      k.read(element(block, i, 0), block.dtype, block.col_stride, buffer + i * block.cols, block.cols);
    }
  }
  return {buffer, true};
}

// Calls fill(values), and sees that they end up in the block.
template <class T, class Fill>
void write_block(const Kernels<T>& k, const Matrix& block, T* buffer, const Fill& fill) {
  if (is_one_run(block)) {
    return write_row(k, block.data, block.dtype, block.col_stride, block.rows * block.cols, buffer, fill);
  }
  fill(buffer);
  for (int64_t i = 0; i < block.rows; ++i) {
    k.write(buffer + i * block.cols, element(block, i, 0), block.dtype, block.col_stride, block.cols);
  }
}

template <class T>
void evaluate_in(const Formula& formula, const std::array<const View*, kFormulaInputs + 1>& views) {
  const Kernels<T>& k = kernels<T>();
  const DType dtype = views[0]->dtype;
  const auto steps = static_cast<int64_t>(formula.steps.size()), count = formula.inputs + steps;
  double cycles = 0;
  for (const Step& step : formula.steps) {
    const bool is_math = step.kind == Step::Kind::unary && step.op >= static_cast<int>(Unary::exp);
    cycles += is_math ? kMathCycles : kArithmeticCycles;
  }
  const Scratch<Scaling> scalings(count);
  find_scalings(formula, dtype != kDTypeOf<T>, scalings.data());
  for_each_block<kFormulaInputs + 1>(views, cycles, [&](const auto& block) {
    const Scratch<T> storage((count + 2) * kRun);
    const Scratch<Value<T>> values(count);
    T* row = storage.data();
    for (int i = 0; i < formula.inputs; ++i, row += kRun) values[i] = read_block(k, block(i + 1), row);
    T* const spare = row + steps * kRun;
    const Matrix out = block(0);
    const int64_t n = out.rows * out.cols;
    write_block(k, out, spare - kRun, [&](T* result) {
      for (int64_t i = 0; i < steps; ++i, row += kRun) {
        const Step& step = formula.steps[i];
        const bool computed = step.kind != Step::Kind::constant, last = i == steps - 1;
        const bool varies = computed && std::any_of(step.operands.begin(), step.operands.end(),
                                                    [&](int operand) { return values[operand].varies; });
        T* const y = last && varies ? result : row;
        const Scaling& scaling = scalings[formula.inputs + i];
        values[formula.inputs + i] = {y, varies};
        if (scaling.absorbed) continue;
        scaling.is_fused() ? run_scaling(k, scaling, values.data(), y, varies ? n : 1)
                           : run_step(k, step, values.data(), spare, y, varies ? n : 1);
        if (step.rounds && dtype != kDTypeOf<T>) k.round(y, dtype, varies ? n : 1);
        if (last && !varies) std::fill_n(result, n, T{*y});
      }
    });
  });
}

}  // namespace

void evaluate(const Formula& formula, std::span<const View> inputs, const View& out) {
  std::array<const View*, kFormulaInputs + 1> views;
  views.fill(&out);
  for (int i = 0; i < formula.inputs; ++i) views[i + 1] = &inputs[i];
  with_compute_type(out.dtype, [&]<class T>(T) { evaluate_in<T>(formula, views); });
}

}  // namespace sb
