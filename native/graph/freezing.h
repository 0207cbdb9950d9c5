// Does once what a plan would do with its constants on every run. No bit changes.
#pragma once

#include <map>
#include <tuple>

#include "graph/plan.h"

namespace sb::graph {

// The packed weights that several plans share. It keeps the originals alive, since it knows them by address.
struct Frozen {
  struct Entry {
    std::shared_ptr<void> original;
    std::shared_ptr<const Panels> panels;
  };
  std::map<std::tuple<void*, DType, DType, int64_t, int64_t, int64_t, int64_t>, Entry> entries;
  bool is_shared = true;  // if not, it stays empty, and each original may go as soon as it is packed
};

// Replaces the ops that read only constants by their results, unless those are larger.
void fold_constants(Block& main, int slots);

// Replaces the constant weights of products by packed copies.
void pack_weights(Block& main, Frozen& shared);

}  // namespace sb::graph
