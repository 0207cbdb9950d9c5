#include "bindings/values.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "bindings/gil.h"
#include "cpu/drivers/movement.h"
#include "graph/containers.h"
#include "graph/memory.h"
#include "ops/checks.h"

namespace sb {

// Python's own header gives these C++ linkage before 3.13.
extern "C" int PyTraceMalloc_Track(unsigned domain, uintptr_t address, size_t bytes);
extern "C" int PyTraceMalloc_Untrack(unsigned domain, uintptr_t address);

namespace {

using namespace nb::literals;
using graph::Value;

struct HeldList {
  std::shared_ptr<graph::List> list;
};

struct HeldCell {
  std::shared_ptr<Value> cell;
};

// A plan drops its values without the GIL.
template <class T, class... Arguments>
std::shared_ptr<T> hold(Arguments&&... arguments) {
  return {new T(std::forward<Arguments>(arguments)...), [](T* held) {
            if (!Py_IsInitialized()) return;  // the interpreter is ending, and takes its objects along
            PyGILState_STATE state{};
            sleep_if_unwound([&] {
              state = PyGILState_Ensure();
              delete held;
            });
            PyGILState_Release(state);
          }};
}

// As NumPy does, so that tracemalloc sees what a plan holds.
void tell_tracemalloc(const void* data, int64_t bytes) {
  constexpr unsigned kDomain = 0x5b175;
  const auto address = reinterpret_cast<uintptr_t>(data);
  if (bytes == 0) {
    PyTraceMalloc_Untrack(kDomain, address);
  } else {
    PyTraceMalloc_Track(kDomain, address, bytes);
  }
}

void new_list(HeldList* self, const nb::list& items, const std::optional<std::vector<int64_t>>& item_shape) {
  auto list = std::make_shared<graph::List>();
  for (const nb::handle item : items) list->items.emplace_back(to_value(item));
  if (item_shape) {
    check_rank(std::ssize(*item_shape));
    Dims& shape = list->item_shape.emplace();
    for (const int64_t size : *item_shape) shape.push_back(size);
  }
  new (self) HeldList{std::move(list)};
}

}  // namespace

Value to_value(nb::handle object) {
  if (object.is_none()) return {};
  if (nb::isinstance<HeldList>(object)) return {Value::Kind::list, nb::cast<HeldList&>(object).list, {}};
  if (nb::isinstance<HeldCell>(object)) return {Value::Kind::cell, nb::cast<HeldCell&>(object).cell, {}};
  if (is_array(object) || PyFloat_CheckExact(object.ptr()) || PyLong_Check(object.ptr())) {
    try {
      const auto array = hold<Array>(object, Array::Access::read_or_number);
      if (array->device != Device::cpu) fail("a plan runs on the CPU only");
      return {Value::Kind::borrowed_array, array, static_cast<const View&>(*array)};
    } catch (const BadType&) {  // NOLINT(bugprone-empty-catch): its dtype is not one of ours
    }
  }
  return {Value::Kind::foreign, hold<nb::object>(nb::borrow(object)), {}};
}

nb::object to_python(Value value, const Framework* framework) {
  switch (value.kind) {
    case Value::Kind::none: return nb::none();
    case Value::Kind::list: return nb::cast(HeldList{std::static_pointer_cast<graph::List>(value.owner)});
    case Value::Kind::cell: return nb::cast(HeldCell{std::static_pointer_cast<Value>(value.owner)});
    case Value::Kind::foreign: return *static_cast<nb::object*>(value.owner.get());
    default: break;
  }
  const View& view = value.view;
  if (framework) {
    const Array result(allocate(framework, {nullptr, view.dtype, view.shape, dense_strides(view.shape)}),
                       Array::Access::fill);
    copy(view, result);
    return result.object;
  }
  // A small part of a block is not handed over as the caller's own: it would keep the rest alive.
  const bool writable =
      value.may_be_overwritten() && !repeats_memory(view) &&
      2 * view.size() * size_of(view.dtype) >= static_cast<graph::Memory*>(value.owner.get())->capacity();
  using Owner = std::shared_ptr<void>;
  const nb::capsule owner(new Owner(std::move(value.owner)),
                          [](void* held) noexcept { delete static_cast<Owner*>(held); });
  return as_numpy(view, owner, writable);
}

const Framework* framework_of(const Value& value) {
  return value.kind == Value::Kind::borrowed_array ? static_cast<Array*>(value.owner.get())->framework
                                                   : nullptr;
}

void bind_values(nb::module_& m) {
  graph::Memory::set_listener(tell_tracemalloc);
  nb::class_<HeldList>(m, "List")
      .def("__init__", new_list, "items"_a, "item_shape"_a.none())
      .def_prop_ro("items",
                   [](const HeldList& held) {
                     nb::list items;
                     for (const graph::Item& item : held.list->items)
                       items.append(to_python(item.value(), nullptr));
                     return items;
                   })
      .def_prop_ro("item_shape", [](const HeldList& held) -> nb::object {
        const std::optional<Dims>& shape = held.list->item_shape;
        if (!shape) return nb::none();
        return nb::tuple(nb::cast(std::vector<int64_t>(shape->begin(), shape->end())));
      });
  nb::class_<HeldCell>(m, "Cell").def_prop_rw(
      "value", [](const HeldCell& held) { return to_python(*held.cell, nullptr); },
      [](const HeldCell& held, nb::handle value) { *held.cell = to_value(value); });
}

}  // namespace sb
