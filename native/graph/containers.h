// Lists, which carry the steps of a loop, and cells, which hold variables.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/value.h"

namespace sb::graph {

// A value at rest, in a fraction of the space.
class Item {
 public:
  Item() = default;
  explicit Item(Value value);
  [[nodiscard]] Value value() const;
  [[nodiscard]] bool is_unwritten() const { return kind_ == Value::Kind::none; }

 private:
  Value::Kind kind_ = Value::Kind::none;
  DType dtype_ = DType::float32;
  Device device_ = Device::cpu;
  std::shared_ptr<void> owner_;
  void* data_ = nullptr;
  std::vector<int64_t> shape_and_strides_;
};

// An unwritten item reads as zeros.
struct List {
  std::vector<Item> items;
  std::optional<Dims> item_shape;  // with -1 for an unknown size
};

// It may take its arguments over. src/samebits/_ops/graph/containers.py says what each one means.
struct ContainerOp {
  const char* name;
  size_t arguments, results;
  void (*run)(std::span<Value> arguments, std::span<Value> results);
};

const ContainerOp& container_op(const std::string& name);

}  // namespace sb::graph
