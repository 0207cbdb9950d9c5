#include "cuda/drivers/kernels.h"

#include <bit>
#include <deque>
#include <mutex>
#include <string_view>
#include <unordered_map>

#include "base/errors.h"

namespace sb::cuda {
namespace {

struct Listing {
  const char *name, *header;
  std::string_view type;

  [[nodiscard]] bool is_typed() const { return type.find("<T") != std::string_view::npos; }
};

#define SB_LISTING(name, header, type) {#name, #header, type},
constexpr Listing kListings[] = {SB_CUDA_KERNELS(SB_LISTING)};
#undef SB_LISTING

const char* compute_type(bool wide) { return wide ? "using T = double;\n" : "using T = float;\n"; }

const char* function_of(const Step& step) {
#define SB_NAME(name) #name,
  static constexpr const char *kUnary[] = {SB_UNARY(SB_NAME)}, *kBinary[] = {SB_BINARY(SB_NAME)},
                              *kExact[] = {SB_EXACT(SB_NAME)};
#undef SB_NAME
  return (step.kind == Step::Kind::unary    ? kUnary
          : step.kind == Step::Kind::binary ? kBinary
                                            : kExact)[step.op];
}

std::string spelled(const Step& step) {
  if (step.kind == Step::Kind::constant) {
    return join("static_cast<T>(from_bits<double>(", std::bit_cast<uint64_t>(step.constant), "UL))");
  }
  std::string call = join("step::", function_of(step), "(v", step.operands[0]);
  for (int i = 1; i < operand_count(step); ++i) call += join(", v", step.operands[i]);
  return call + ")";
}

std::string spelled(const Formula& formula) {
  std::string text =
      join("struct Steps {\n  static SB_INLINE T of(const T (&x)[", formula.inputs, "], DType dtype) {\n");
  int count = 0;
  for (; count < formula.inputs; ++count) text += join("    const T v", count, " = x[", count, "];\n");
  for (const Step& step : formula.steps) {
    const std::string value = step.rounds ? join("rounded(", spelled(step), ", dtype)") : spelled(step);
    text += join("    const T v", count++, " = ", value, ";\n");
  }
  return join(text, "    return v", count - 1, ";\n  }\n};\n");
}

// Tells formulas apart, in far less time than their spelling would take.
std::string key_of(const Formula& formula, bool wide) {
  std::string key{static_cast<char>(wide), static_cast<char>(formula.inputs)};
  const auto add = [&](const auto& value) {
    key.append(reinterpret_cast<const char*>(&value), sizeof value);
  };
  for (const Step& step : formula.steps) {
    add(step.kind), add(step.op), add(step.operands), add(step.rounds), add(step.constant);
  }
  return key;
}

}  // namespace

const Kernel& kernel(KernelName name, DType dtype) {
  static const auto* const all = [] {
    auto* kernels = new std::deque<Kernel>;  // never freed: a daemon thread may launch while the process ends
    for (const Listing& listing : kListings) {
      for (const bool wide : {false, true}) {
        kernels->emplace_back(listing.header, std::string(listing.type), compute_type(wide));
      }
    }
    return kernels;
  }();
  const auto index = static_cast<size_t>(name);
  return (*all)[2 * index + (dtype == DType::float64 && kListings[index].is_typed() ? 1 : 0)];
}

const Kernel& formula_kernel(const Formula& formula, DType dtype) {
  static auto* const known = new std::unordered_map<std::string, Kernel>;
  static std::mutex adding;
  const bool wide = dtype == DType::float64;
  const std::string key = key_of(formula, wide);
  const std::scoped_lock lock(adding);
  if (const auto found = known->find(key); found != known->end()) return found->second;
  const std::string type = join("Evaluate<T, ", formula.inputs, ", Steps>");
  return known->try_emplace(key, "elementwise", type, compute_type(wide) + spelled(formula)).first->second;
}

std::vector<NamedSource> listed_kernels() {
  std::vector<NamedSource> all;
  for (const Listing& listing : kListings) {
    const auto name = static_cast<KernelName>(&listing - kListings);
    all.push_back({listing.name, kernel(name).source});
    if (listing.is_typed())
      all.push_back({join(listing.name, "/float64"), kernel(name, DType::float64).source});
  }
  return all;
}

}  // namespace sb::cuda
