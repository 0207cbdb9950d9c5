#include "cuda/drivers/drivers.h"
#include "cuda/drivers/layout.h"

namespace sb::cuda {
namespace {

void factor_in_place(KernelName name, const View& a, const View& out, void* pivots, const View& info) {
  if (info.size() == 0) return;
  if (a.size() > 0) copy(a, out);
  const FactorArguments arguments{static_cast<double*>(out.data), static_cast<int64_t*>(pivots),
                                  static_cast<int64_t*>(info.data), a.shape[-2], a.shape[-1]};
  launch_teams(kernel(name), info.size(), kTeamEach * std::max(a.shape[-2], a.shape[-1]), arguments);
}

}  // namespace

void lu_factor(const View& a, const View& lu, const View& pivots, const View& info) {
  factor_in_place(KernelName::lu_factor, a, lu, pivots.data, info);
}

void cholesky(const View& a, const View& lower, const View& info) {
  factor_in_place(KernelName::cholesky, a, lower, nullptr, info);
}

void solve_triangular(const View& a, const View& b, bool upper, bool unit, const View& out) {
  if (out.size() == 0) return;
  const View starts = a.slice(-1, 0, 1);  // every right-hand side meets the same matrix
  const TriangularArguments arguments{
      out.data,
      b.data,
      a.data,
      a.strides[-1],
      upper,
      unit,
      rows_along<3>(out.ndim() - 2, out.shape, in_order(out.ndim()), {&out, &b, &starts})};
  launch_threads(kernel(KernelName::solve_triangular), arguments.columns.count, arguments);
}

void row_order(const View& pivots, bool backwards, const View& out) {
  if (out.size() == 0) return;
  const RowOrderArguments arguments{
      static_cast<int64_t*>(out.data), pivots.data, out.shape[-1], backwards,
      rows_along<1>(pivots.ndim() - 1, pivots.shape, in_order(pivots.ndim()), {&pivots})};
  launch_threads(kernel(KernelName::row_order), arguments.lists.count, arguments);
}

}  // namespace sb::cuda
