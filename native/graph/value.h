// What flows between the ops of a plan.
#pragma once

#include <memory>

#include "base/view.h"

namespace sb::graph {

// A value never changes while another can see it: memory is written again only by its sole owner.
struct Value {
  enum class Kind : uint8_t {
    none,
    array,           // in a Memory of the plan's
    borrowed_array,  // in memory of the caller's, which `owner` keeps alive
    list,            // `owner` is a List
    cell,            // `owner` is a Value, and the one kind that all who hold it see change
    foreign,         // something that only the host can read
  };
  Kind kind = Kind::none;
  std::shared_ptr<void> owner;
  View view;

  [[nodiscard]] bool is_array() const { return kind == Kind::array || kind == Kind::borrowed_array; }
  [[nodiscard]] bool may_be_overwritten() const { return kind == Kind::array && owner.use_count() == 1; }

  void clear() {
    kind = Kind::none;
    owner.reset();
  }

  // These throw BadType for a value of another kind.
  [[nodiscard]] const View& array() const;
  [[nodiscard]] int64_t integer() const;  // of an array with one element
  [[nodiscard]] Dims integers() const;    // of a short vector, such as a shape
  [[nodiscard]] double real() const;
};

// With the dtype, shape and dense strides of `layout`.
Value new_array(const View& layout);

}  // namespace sb::graph
