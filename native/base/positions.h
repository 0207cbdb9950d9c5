// The positions of an array [batch, channels, *space], which a convolution's product takes as one axis.
#pragma once

#include <utility>

#include "base/view.h"

namespace sb {

// The axes from `first` on, but for channels, merged where they can be.
inline Loop<1> positions_of(const View& view, int first) {
  Loop<1> positions;
  for (int axis = first; axis < view.ndim(); ++axis) {
    if (axis != 1) positions.add_axis(view.shape[axis], {view.strides[axis]});
  }
  return positions;
}

// The same shape in other memory, with the channels outermost, so that all its positions merge.
inline View by_channel(View view, void* data) {
  std::swap(view.shape[0], view.shape[1]);
  view.data = data;
  view.strides = dense_strides(view.shape);
  std::swap(view.shape[0], view.shape[1]);
  std::swap(view.strides[0], view.strides[1]);
  return view;
}

}  // namespace sb
