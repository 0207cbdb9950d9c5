#include "cuda/drivers/drivers.h"
#include "cuda/drivers/layout.h"

namespace sb::cuda {

void factorise(const SpectralProblem& problem, const View& a, const View* tau,
               const std::array<void*, kFactors>& results) {
  const int64_t count = a.shape.first(a.ndim() - 2).product();
  if (count == 0 || !has_results(problem)) return;
  const auto dense = [](const View& x) {
    if (x.size() == 0 || has_strides(x, dense_strides(x.shape))) return static_cast<double*>(x.data);
    const View copied = temporary(x.dtype, x.shape);
    copy(x, copied);
    return static_cast<double*>(copied.data);
  };
  // Each block has working memory of its own, so a long stack takes turns with it.
  constexpr int64_t kWarp = 32, kWorkPerMultiprocessor = int64_t{1} << 19;
  const int64_t room = kWorkPerMultiprocessor * Call::current().multiprocessors;
  const int64_t together = std::clamp<int64_t>(room / problem.work_size, 1, count);
  SpectralArguments arguments{problem, dense(a), tau ? dense(*tau) : nullptr, {}, nullptr, 0};
  arguments.work = static_cast<double*>(temporary(DType::float64, {together, problem.work_size}).data);
  for (int i = 0; i < kFactors; ++i) arguments.results[i] = static_cast<double*>(results[i]);

  const KernelName name = problem.kind == Factoring::eigh  ? KernelName::eigh
                          : problem.kind == Factoring::svd ? KernelName::svd
                                                           : KernelName::qr;
  const int64_t longest = std::max({problem.height, problem.width, int64_t{1}});
  const auto threads = static_cast<int>(std::min<int64_t>(round_up(longest, kWarp), kBlockThreads));
  for (; arguments.first < count; arguments.first += together)
    kernel(name).launch(std::min(together, count - arguments.first), threads, arguments);
}

}  // namespace sb::cuda
