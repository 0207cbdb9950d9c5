#include "graph/followers.h"

#include <map>
#include <set>

#include "ops/checks.h"

namespace sb::graph {
namespace {

void count_readers(const Block& block, std::vector<int>& readers) {
  for (const Op& op : block.ops) {
    std::set<int> read;
    for_each_source(op, [&](const Source& source) {
      if (source.slot >= 0 && read.insert(source.slot).second) ++readers[source.slot];
    });
    for (const Block& inner : op.blocks) count_readers(inner, readers);
  }
  for (const Source& source : block.results) {
    if (source.slot >= 0) ++readers[source.slot];
  }
}

bool is_view(const Op& op) { return op.primitive->name == "reshape" || op.primitive->name == "permute"; }
bool is_norm(const ops::Primitive& primitive) { return primitive.name.starts_with("layer_norm"); }

bool takes_epilogue(const Op& op) {
  return op.kind == Op::Kind::primitive && op.primitive->name != "recurrent" &&
         std::ranges::any_of(op.inputs, [](const Input& input) { return input.known.panels != nullptr; });
}

bool may_follow(const Op& op, int slot, const std::vector<int>& readers) {
  if (op.kind != Op::Kind::primitive) return false;
  int reads = 0;
  for_each_source(op, [&](const Source& source) { reads += source.slot == slot ? 1 : 0; });
  if (op.primitive->formula) return !input_of(op, "out").known.given;
  if (reads != 1 || op.inputs[0].sources.empty() || op.inputs[0].sources[0].slot != slot) return false;
  if (op.primitive->name == "standardise") return !input_of(op, "out").known.given;
  const auto is_read = [&](int result) { return readers[result] > 0; };
  return is_view(op) ||
         (is_norm(*op.primitive) && std::none_of(op.results.begin() + 1, op.results.end(), is_read));
}

void gather(Block& block, const std::vector<int>& readers) {
  const int count = static_cast<int>(block.ops.size());
  std::map<int, int> reader_of;  // by slot
  for (int i = 0; i < count; ++i) {
    for (Block& inner : block.ops[i].blocks) gather(inner, readers);
    for_each_source(block.ops[i], [&](const Source& source) { reader_of[source.slot] = i; });
  }
  std::vector<std::vector<int>> placed_at(count);
  std::vector<char> is_chained(count);
  for (int i = 0; i < count; ++i) {
    if (is_chained[i]) continue;
    std::vector<int> chain{i};
    while (takes_epilogue(block.ops[i])) {
      const int slot = block.ops[chain.back()].results[0];
      if (readers[slot] != 1 || !reader_of.contains(slot)) break;
      const int next = reader_of[slot];
      if (is_chained[next] || !may_follow(block.ops[next], slot, readers)) break;
      chain.push_back(next);
    }
    while (chain.size() > 1 && is_view(block.ops[chain.back()])) chain.pop_back();
    for (const int member : chain) is_chained[member] = 1;
    block.ops[i].followers = static_cast<int>(chain.size()) - 1;
    placed_at[chain.back()] = chain;
  }
  std::vector<Op> ordered;
  for (const std::vector<int>& chain : placed_at) {
    for (const int member : chain) ordered.push_back(std::move(block.ops[member]));
  }
  block.ops = std::move(ordered);
}

bool is_step(const Step& step, Step::Kind kind, auto op) {
  return step.kind == kind && step.op == static_cast<int>(op);
}

}  // namespace

void gather_followers(Block& main, int slots) {
  std::vector<int> readers(slots);
  count_readers(main, readers);
  gather(main, readers);
}

EpilogueBuilder::EpilogueBuilder(const Op& product, const View& result)
    : result_(result), column_axis_(product.primitive->name == "convolution" ? 1 : result.ndim() - 1) {
  View by_rows = result;
  for (Dims* sizes : {&by_rows.shape, &by_rows.strides}) {
    const int64_t columns = (*sizes)[column_axis_];
    sizes->erase(column_axis_);
    sizes->push_back(columns);
  }
  is_open_ = result.size() > 0 && is_row_major(by_rows);
}

bool EpilogueBuilder::add(const ops::Call& call, const View* chained, const ops::Results& results) {
  if (!is_open_) return false;
  if (results.is_view) return add_view(results[0]);
  if (results[0].dtype != result_.dtype || results[0].shape != result_.shape) return false;
  if (call.primitive.formula) return add_formula(call, chained);
  if (is_norm(call.primitive)) return add_norm(call);
  return call.primitive.name == "standardise" && add_standardise(call);
}

bool EpilogueBuilder::add_view(const View& view) {
  for (int axis = 0; axis < view.ndim(); ++axis) {
    if (view.strides[axis] != 1 || view.shape[axis] != result_.shape[column_axis_]) continue;
    result_ = view;
    column_axis_ = axis;
    return true;
  }
  return false;
}

std::optional<Matrix> EpilogueBuilder::matrix_of(const View& operand) const {
  const View whole = broadcast_to(operand, result_.shape);
  Loop<1> rows;
  for (const int64_t place : memory_order(result_)) {
    const int axis = static_cast<int>(place);
    if (axis != column_axis_) rows.add_axis(whole.shape[axis], {whole.strides[axis]});
  }
  if (rows.shape.size() > 1) return {};
  const auto [count, steps] = rows.pop();
  return Matrix{
      whole.data, whole.dtype, count, whole.shape[column_axis_], steps[0], whole.strides[column_axis_]};
}

bool EpilogueBuilder::suits_tile(const Matrix& operand) const {
  return operand.dtype == result_.dtype && size_of(operand.dtype) > 2 && operand.col_stride == 1;
}

bool EpilogueBuilder::add_standardise(const ops::Call& call) {
  if (stage_ >= Stage::standardise) return false;
  std::array<Matrix, 4> statistics{};
  for (size_t i = 0; i < statistics.size(); ++i) {
    const std::optional<Matrix> operand = matrix_of(*call.arguments[i + 1].view);
    if (!operand || !suits_tile(*operand) || operand->row_stride != 0) return false;
    statistics[i] = *operand;
  }
  epilogue_.standardise = statistics;
  stage_ = Stage::standardise;
  return true;
}

bool EpilogueBuilder::add_formula(const ops::Call& call, const View* chained) {
  if (stage_ >= Stage::formula) return false;
  const Formula& formula = *call.primitive.formula;
  std::array<std::optional<Matrix>, kFormulaInputs> operands;
  for (int i = 0; i < formula.inputs; ++i) {
    if (call.arguments[i].view == chained) continue;
    operands[i] = matrix_of(*call.arguments[i].view);
    if (!operands[i]) return false;
  }
  if (add_to_tile(formula, operands)) return true;
  epilogue_.formula = &formula;
  epilogue_.operands = operands;
  stage_ = Stage::formula;
  return true;
}

// x + residual, relu(x), or relu(x + residual).
bool EpilogueBuilder::add_to_tile(const Formula& formula,
                                  const std::array<std::optional<Matrix>, kFormulaInputs>& operands) {
  const Step &first = formula.steps.front(), &last = formula.steps.back();
  const std::optional<Matrix>& other = operands[operands[0] ? 0 : 1];
  const bool adds = stage_ < Stage::residual && formula.inputs == 2 && other && suits_tile(*other) &&
                    is_step(first, Step::Kind::binary, Binary::add) && first.operands[0] != first.operands[1];
  const bool clips = is_step(last, Step::Kind::unary, Unary::relu) && last.operands[0] == (adds ? 2 : 0) &&
                     (adds || formula.inputs == 1) && size_of(result_.dtype) > 2;
  if (std::ssize(formula.steps) != (adds ? 1 : 0) + (clips ? 1 : 0)) return false;
  if (adds) epilogue_.residual = other;
  epilogue_.relu = clips;
  stage_ = clips ? Stage::relu : Stage::residual;
  return true;
}

bool EpilogueBuilder::add_norm(const ops::Call& call) {
  enum Parameter : uint8_t { kX, kWeight, kBias, kEps };
  if (stage_ >= Stage::norm || column_axis_ != result_.ndim() - 1) return false;
  const auto& arguments = call.arguments;
  epilogue_.norm = {arguments[kEps].real, arguments[kWeight].view, arguments[kBias].view, nullptr, nullptr};
  stage_ = Stage::norm;
  return true;
}

}  // namespace sb::graph
