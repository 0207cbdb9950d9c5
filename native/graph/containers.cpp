#include "graph/containers.h"

#include "cpu/drivers/movement.h"
#include "ops/checks.h"
#include "ops/primitive.h"

namespace sb::graph {

Item::Item(Value value) : kind_(value.kind), owner_(std::move(value.owner)) {
  if (!value.is_array()) return;
  const View& view = value.view;
  dtype_ = view.dtype;
  device_ = view.device;
  data_ = view.data;
  shape_and_strides_.resize(2 * static_cast<size_t>(view.ndim()));
  std::ranges::copy(view.strides, std::ranges::copy(view.shape, shape_and_strides_.begin()).out);
}

Value Item::value() const {
  Value result{kind_, owner_, {data_, dtype_, {}, {}, device_}};
  const size_t rank = shape_and_strides_.size() / 2;
  for (size_t i = 0; i < rank; ++i) {
    result.view.shape.push_back(shape_and_strides_[i]);
    result.view.strides.push_back(shape_and_strides_[rank + i]);
  }
  return result;
}

namespace {

using Values = std::span<Value>;

const List& list_in(const Value& value) {
  if (value.kind != Value::Kind::list) fail_type("expected a list");
  return *static_cast<const List*>(value.owner.get());
}

// A change takes constant time unless another value still holds the list.
List& list_to_change(Value& value) {
  const List& list = list_in(value);
  if (value.owner.use_count() > 1) value.owner = std::make_shared<List>(list);
  return *static_cast<List*>(value.owner.get());
}

Value& cell_in(const Value& value) {
  if (value.kind != Value::Kind::cell) fail_type("expected a variable");
  return *static_cast<Value*>(value.owner.get());
}

Value as_value(List list) { return {Value::Kind::list, std::make_shared<List>(std::move(list)), {}}; }

// A 0-d array stands for an unknown rank.
std::optional<Dims> shape_in(const Value& value) {
  if (value.array().ndim() == 0) return {};
  return value.integers();
}

Value int64_array(const Dims& shape, const int64_t* values) {
  Value result = new_array({nullptr, DType::int64, shape, dense_strides(shape)});
  std::copy_n(values, shape.product(), static_cast<int64_t*>(result.view.data));
  return result;
}

// What an unwritten item reads as. `zero` is a 0-d array, or none for items that are not arrays.
Value blank_item(const List& list, const Value& hint, Value zero) {
  if (zero.kind == Value::Kind::none) return zero;
  std::optional<Dims> shape = shape_in(hint);
  if (list.item_shape && shape && shape->size() == list.item_shape->size()) {
    for (int i = 0; i < shape->size(); ++i) (*shape)[i] = std::max((*shape)[i], (*list.item_shape)[i]);
  } else if (list.item_shape) {
    shape = list.item_shape;
  }
  if (!shape || std::ranges::any_of(*shape, [](int64_t size) { return size < 0; })) {
    const auto written = std::ranges::find_if_not(list.items, &Item::is_unwritten);
    if (written == list.items.end() && shape)
      fail("an unwritten item of a list has the unknown shape ", *shape);
    if (written == list.items.end()) fail("an unwritten item of a list has an unknown shape");
    shape = written->value().array().shape;
  }
  check_ndim("the zero", zero.array(), 0);
  zero.view = broadcast_to(zero.view, *shape);
  ops::dense_bytes(zero.view);  // so that its number of elements cannot overflow
  return zero;
}

size_t checked_index(const List& list, int64_t index) {
  if (index < 0 || index >= std::ssize(list.items)) {
    fail_index("index ", index, " is outside a list of ", list.items.size(), " items");
  }
  return index;
}

void resize(List& list, int64_t count) {
  if (count < 0 || static_cast<size_t>(count) > list.items.max_size())
    fail("a list cannot have ", count, " items");
  list.items.resize(count);
}

void new_list(Values in, Values out) {
  List list{{}, shape_in(in[1])};
  resize(list, in[0].integer());
  out[0] = as_value(std::move(list));
}

void unstack(Values in, Values out) {
  const View& x = in[0].array();
  if (x.ndim() == 0) fail("a 0-d array has no rows to make a list of");
  Value row = in[0];
  row.view.shape.erase(0);
  row.view.strides.erase(0);
  List list{{}, row.view.shape};
  resize(list, x.shape[0]);
  for (int64_t i = 0; i < x.shape[0]; ++i) {
    row.view.data = x.size() > 0 ? x.at(i * x.strides[0]) : x.data;
    list.items[i] = Item(row);
  }
  out[0] = as_value(std::move(list));
}

void stack(Values in, Values out) {
  const List& list = list_in(in[0]);
  const auto item = [&](size_t i) {
    return i >= list.items.size() || list.items[i].is_unwritten() ? blank_item(list, in[1], in[2])
                                                                  : list.items[i].value();
  };
  const Value first = item(0);
  Dims shape = first.array().shape;
  shape.insert(0, std::ssize(list.items));
  check_rank(shape.size());
  if (shape[0] == 1) {
    out[0] = {first.kind, first.owner, with_axis(first.view, 0)};
    return;
  }
  out[0] = new_array({nullptr, first.view.dtype, shape, dense_strides(shape)});
  for (int64_t i = 0; i < shape[0]; ++i) {
    const Value next = item(i);
    check_same_dtype("the items'", first.view, next.array());
    check_shape("each item", &next.view, first.view.shape);
    if (next.view.size() > 0) copy(with_axis(next.view, 0), out[0].view.slice(0, i, 1));
  }
}

void length(Values in, Values out) {
  const int64_t count = std::ssize(list_in(in[0]).items);
  out[0] = int64_array({}, &count);
}

void item_shape(Values in, Values out) {
  const std::optional<Dims>& shape = list_in(in[0]).item_shape;
  const int64_t unknown = -1;
  out[0] = shape ? int64_array({shape->size()}, shape->begin()) : int64_array({}, &unknown);
}

void get(Values in, Values out) {
  const List& list = list_in(in[0]);
  const Item& item = list.items[checked_index(list, in[1].integer())];
  out[0] = item.is_unwritten() ? blank_item(list, in[2], in[3]) : item.value();
}

template <bool kGrows>
void set(Values in, Values out) {
  List& list = list_to_change(in[0]);
  const int64_t index = in[1].integer();
  if (kGrows && index >= std::ssize(list.items) && index < INT64_MAX) resize(list, index + 1);
  list.items[checked_index(list, index)] = Item(std::move(in[2]));
  out[0] = std::move(in[0]);
}

void push(Values in, Values out) {
  list_to_change(in[0]).items.emplace_back(std::move(in[1]));
  out[0] = std::move(in[0]);
}

void pop(Values in, Values out) {
  List& list = list_to_change(in[0]);
  const Item& item = list.items[checked_index(list, std::ssize(list.items) - 1)];
  out[1] = item.is_unwritten() ? blank_item(list, in[1], in[2]) : item.value();
  list.items.pop_back();
  out[0] = std::move(in[0]);
}

void new_cell(Values in, Values out) {
  out[0] = {Value::Kind::cell, std::make_shared<Value>(std::move(in[0])), {}};
}
void read(Values in, Values out) { out[0] = cell_in(in[0]); }
void write(Values in, Values) { cell_in(in[0]) = std::move(in[1]); }

constexpr ContainerOp kOps[] = {
    {"new_list", 2, 1, new_list}, {"unstack", 1, 1, unstack},       {"stack", 3, 1, stack},
    {"length", 1, 1, length},     {"item_shape", 1, 1, item_shape}, {"get", 4, 1, get},
    {"set", 3, 1, set<false>},    {"set_or_grow", 3, 1, set<true>}, {"push", 2, 1, push},
    {"pop", 3, 2, pop},           {"new_cell", 1, 1, new_cell},     {"read", 1, 1, read},
    {"write", 2, 0, write},
};

}  // namespace

const ContainerOp& container_op(const std::string& name) {
  for (const ContainerOp& op : kOps) {
    if (name == op.name) return op;
  }
  fail("no container op is called ", name);
}

}  // namespace sb::graph
