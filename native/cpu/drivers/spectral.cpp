#include "cpu/drivers/spectral.h"

#include "cpu/kernels/spectral.h"
#include "cpu/runtime/isa.h"
#include "cpu/runtime/scratch.h"
#include "cpu/runtime/threads.h"

namespace sb {
namespace {

void share(int64_t count, int64_t cycles, RangeBody body, const void* context) {
  parallel_for(count, static_cast<double>(cycles),
               [&](int64_t begin, int64_t end) { body(context, begin, end); });
}

double cycles_of(const SpectralProblem& p) {
  const auto steps = static_cast<double>(p.steps);
  const bool iterates = p.kind == Factoring::eigh || p.kind == Factoring::svd;
  const double entries = static_cast<double>(p.height) * static_cast<double>(std::max(p.width, p.kept));
  return 200 + entries * (4 + steps / 2) + steps * (iterates ? 200 + 100 * steps : 200);
}

}  // namespace

void factorise(const SpectralProblem& problem, const View& a, const View* tau,
               const std::array<void*, kFactors>& results) {
  if (!has_results(problem)) return;
  Loop<2> stack;
  for (int axis = 0; axis < a.ndim() - 2; ++axis)
    stack.add_axis(a.shape[axis], {a.strides[axis], tau ? tau->strides[axis] : 0});
  if (stack.count() == 0) return;

  const SpectralKernels& k = spectral_kernels();
  const auto run = [&](int64_t begin, int64_t end, ParallelLoop loop) {
    const Scratch<double> work(problem.work_size);
    SpectralArrays x{nullptr, nullptr,    a.strides[-2], a.strides[-1], tau ? tau->strides[-1] : 0,
                     {},      work.data()};
    stack.for_each(begin, end, [&](int64_t index, const auto& at) {
      if (a.size() > 0) x.a = static_cast<const double*>(a.at(at[0]));
      if (tau && tau->size() > 0) x.tau = static_cast<const double*>(tau->at(at[1]));
      for (int i = 0; i < kFactors; ++i)
        x.results[i] = static_cast<double*>(results[i]) + index * problem.result_sizes[i];
      k.factorise(problem, x, loop);
    });
  };
  // Much of one matrix's work is serial, so whole matrices are the better thing to share.
  const double cycles = cycles_of(problem);
  if (2 * stack.count() <= threads_for(cycles)) return run(0, stack.count(), share);
  parallel_for(stack.count(), cycles, [&](int64_t begin, int64_t end) { run(begin, end, nullptr); });
}

}  // namespace sb
