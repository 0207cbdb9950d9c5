#include "cuda/drivers/drivers.h"
#include "cuda/drivers/layout.h"

namespace sb::cuda {
namespace {

void pool(KernelName name, const View& x, const Windows& windows, const View& out, const View* indices) {
  if (out.size() == 0) return;
  PoolArguments a{};
  std::vector<Window> all;
  View planes = x;
  for (int i = 0; i < 3; ++i) {
    a.first_windows[i] = std::ssize(all), a.sizes[i] = x.shape[2 + i], a.steps[i] = x.strides[2 + i];
    all.insert(all.end(), windows[i].begin(), windows[i].end());
    planes.shape[2 + i] = 1;
  }
  const View table =
      upload({all.data(), DType::uint8, {static_cast<int64_t>(all.size() * sizeof(Window))}, {1}});
  const View depth = places_along(2, out.shape), height = places_along(3, out.shape),
             width = places_along(4, out.shape);
  a.out = elements_of(&out), a.x = elements_of(&x), a.count = out.size();
  a.indices = static_cast<int64_t*>(elements_of(indices).data);
  a.windows = static_cast<const Window*>(table.data);
  a.layout = layout_of(
      loop_over<6>(out.shape, memory_order(out), {&out, &planes, indices, &depth, &height, &width}));
  launch_threads(kernel(name), a.count, a);
}

}  // namespace

void pool_average(const View& x, const Windows& windows, const View& out) {
  pool(KernelName::pool_average, x, windows, out, nullptr);
}

void pool_max(const View& x, const Windows& windows, const View& out, const View* indices) {
  pool(KernelName::pool_maximum, x, windows, out, indices);
}

}  // namespace sb::cuda
