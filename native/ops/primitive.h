// What a primitive is, and the steps of a call. Eager calls and plans take the same steps:
// `describe`, then memory for the results, then `run`.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/formula.h"
#include "base/view.h"

namespace sb {
struct Epilogue;
struct Panels;
}  // namespace sb

namespace sb::ops {

constexpr int kMostParameters = 13, kMostResults = 4;

using Integers = std::span<const int64_t>;
using Views = std::span<const View* const>;

struct Parameter {
  enum class Kind : uint8_t {
    array,
    operand,  // an array, or a number that stands for a 0-d float64 one
    target,   // an array that the op writes to, and gives back as a result
    arrays,   // a sequence, which may hold nulls
    integer,
    word,      // a uint64
    integers,  // a sequence; nested ones are flattened
    real,
    flag,
    dtype,
  };
  const char* name;
  Kind kind;
  bool required;
};

// Only the member of its parameter's kind is set. Flags, words and dtypes are in `integer`.
struct Argument {
  bool given = false;
  bool is_number = false;
  const View* view = nullptr;
  Views views;
  Integers integers;
  int64_t integer = 0;
  double real = 0;
  const Panels* panels = nullptr;  // of a frozen plan's weight, whose view then has no data
};

// The targets that were given come first, then the new arrays.
class Results {
 public:
  Results() {}  // NOLINT(modernize-use-equals-default): `Results{}` must not zero the storage

  // A new array. Its sizes are set later, and so are its strides unless it is row-major.
  void add(DType dtype, int rank);
  void add_none() { views_[count_++].dtype = DType::count; }
  void add_target(const View& view) { views_[count_++] = view, ++targets_; }

  [[nodiscard]] int size() const { return count_; }
  [[nodiscard]] int targets() const { return targets_; }
  [[nodiscard]] bool is_none(int i) const { return views_[i].dtype == DType::count; }
  [[nodiscard]] void* data_or_null(int i) const { return i < count_ ? views_[i].data : nullptr; }
  View& operator[](int i) { return views_[i]; }
  const View& operator[](int i) const { return views_[i]; }

  bool is_view = false;                // of the first argument, so that it needs no memory and no run
  double depth = 1;                    // roughly how often a run touches each element
  const Epilogue* epilogue = nullptr;  // for a product with packed weights

 private:
  int count_ = 0, targets_ = 0;
  std::array<View, kMostResults> views_;
};

struct Primitive;

struct Call {
  const Primitive& primitive;
  std::array<Argument, kMostParameters> arguments;
};

struct Primitive {
  std::string name;
  std::vector<Parameter> parameters;
  int variant = 0;           // tells apart the primitives that share a rule
  bool elementwise = false;  // so a result may overwrite an input with its layout
  // Of a floating elementwise primitive. Plans join these.
  std::shared_ptr<const Formula> formula;

  void (*types)(const Call&, Results&) = nullptr;
  void (*shapes)(const Call&, Results&) = nullptr;
  std::array<void (*)(const Call&, const Results&), static_cast<int>(Device::count)> run{};
};

// Checks dtypes and ranks, and gives those of the results. It reads no size, so it works while recording.
void describe_types(const Call& call, Results& results);

// Makes all the checks, and gives the results' dtypes, shapes and strides. Drivers trust their views.
void describe(const Call& call, Results& results);

// The results have their memory by now.
inline void run(const Call& call, const Results& results, Device device) {
  call.primitive.run[static_cast<int>(device)](call, results);
}

// Throws OutOfMemory if no memory could hold it.
int64_t dense_bytes(const View& view);

const std::vector<Primitive>& primitives();

// The next step of a formula: a function by name, on the values with these numbers.
Step formula_step(const std::string& name, std::span<const int> operands, const Formula& so_far);

// One more primitive: the formula's inputs, then `out` and `dtype`.
Primitive formula_primitive(Formula formula);

}  // namespace sb::ops
