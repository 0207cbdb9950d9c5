// How a primitive is written: as a struct whose members are its parameters, in order, with four methods.
//
//   struct Scan : Rule {
//     const View& x = array("x");
//     int64_t axis = integer("axis");
//     void types(Results& y) const;         // checks dtypes and ranks, and adds the results
//     void shapes(Results& y) const;        // checks sizes, and sets those of the results
//     void on_cpu(const Results& y) const;  // calls the driver; a view has none
//     void on_cuda(const Results& y) const;
//   };
//
// `types` may not look at a size, nor at the value of an integer that could come from one.
#pragma once

#include <optional>
#include <string>

#include "cuda/drivers/drivers.h"
#include "ops/checks.h"
#include "ops/primitive.h"

namespace sb::ops {

class Rule {
 public:
  static constexpr bool kElementwise = false;

  // Reads a call's arguments.
  explicit Rule(const Call& call) : primitive(call.primitive), next_(call.arguments.data()) {}
  // Lists the parameters instead.
  explicit Rule(Primitive& defined) : primitive(defined), listed_(&defined.parameters) {}

 protected:
  using Kind = Parameter::Kind;

  const View& array(const char* name) { return *take({name, Kind::array, true}).view; }
  const View* optional_array(const char* name) { return take({name, Kind::array, false}).view; }
  const Argument& operand(const char* name) { return take({name, Kind::operand, true}); }
  const View* optional_operand(const char* name) { return take({name, Kind::operand, false}).view; }
  const View& target(const char* name) { return *take({name, Kind::target, true}).view; }
  const View* optional_target(const char* name) { return take({name, Kind::target, false}).view; }
  // Of the array that was taken last.
  [[nodiscard]] const Panels* its_panels() const { return listed_ ? nullptr : next_[-1].panels; }
  Views arrays(const char* name) { return take({name, Kind::arrays, true}).views; }
  int64_t integer(const char* name) { return take({name, Kind::integer, true}).integer; }
  uint64_t word(const char* name) { return take({name, Kind::word, true}).integer; }
  Integers integers(const char* name) { return take({name, Kind::integers, true}).integers; }
  double real(const char* name) { return take({name, Kind::real, true}).real; }
  bool flag(const char* name) { return take({name, Kind::flag, false}).integer != 0; }
  DType dtype(const char* name) { return static_cast<DType>(take({name, Kind::dtype, true}).integer); }

  std::optional<Integers> optional_integers(const char* name) {
    const Argument& argument = take({name, Kind::integers, false});
    return argument.given ? std::optional(argument.integers) : std::nullopt;
  }
  std::optional<double> optional_real(const char* name) {
    const Argument& argument = take({name, Kind::real, false});
    return argument.given ? std::optional(argument.real) : std::nullopt;
  }
  std::optional<DType> optional_dtype(const char* name) {
    const Argument& argument = take({name, Kind::dtype, false});
    return argument.given ? std::optional(static_cast<DType>(argument.integer)) : std::nullopt;
  }

  template <class Variant>
  [[nodiscard]] Variant variant() const {
    return static_cast<Variant>(primitive.variant);
  }

  const Primitive& primitive;

 private:
  const Argument& take(const Parameter& parameter) { return listed_ ? list(parameter) : *next_++; }

  [[gnu::cold, gnu::noinline]] const Argument& list(const Parameter& parameter) {
    static const View unused_view;
    static const Argument unused{false, false, &unused_view, {}, {}, 0, 0};
    listed_->push_back(parameter);
    return unused;
  }

  const Argument* next_ = nullptr;
  std::vector<Parameter>* listed_ = nullptr;
};

// `primitive` has its name, and its variant or formula.
template <class R>
Primitive define(Primitive primitive) {
  const R listing(primitive);
  primitive.elementwise = R::kElementwise;
  primitive.types = [](const Call& call, Results& y) { R(call).types(y); };
  primitive.shapes = [](const Call& call, Results& y) { R(call).shapes(y); };
  if constexpr (requires { &R::on_cpu; }) {
    primitive.run[static_cast<int>(Device::cpu)] = [](const Call& call, const Results& y) {
      R(call).on_cpu(y);
    };
    primitive.run[static_cast<int>(Device::cuda)] = [](const Call& call, const Results& y) {
      R(call).on_cuda(y);
    };
  }
  return primitive;
}

template <class R, class Variant = int>
Primitive define(const char* name, Variant variant = {}) {
  Primitive primitive;
  primitive.name = name;
  primitive.variant = static_cast<int>(variant);
  return define<R>(std::move(primitive));
}

}  // namespace sb::ops
