// The ops that follow a product with packed weights, as its epilogue. No bit changes.
#pragma once

#include "cpu/drivers/epilogue.h"
#include "graph/plan.h"

namespace sb::graph {

// Moves each such product next to the ops that may join it, and counts those in its `followers`. Each reads
// the result of the one before, which nothing else does.
void gather_followers(Block& main, int slots);

// Which of them do join is decided on each run, when sizes and strides are known.
class EpilogueBuilder {
 public:
  // `result` has its memory.
  EpilogueBuilder(const Op& product, const View& result);

  // Adds an op whose call has passed its checks, and whose input `chained` is the result so far. It tells
  // whether it could.
  bool add(const ops::Call& call, const View* chained, const ops::Results& results);

  [[nodiscard]] const View& result() const { return result_; }
  [[nodiscard]] const Epilogue* epilogue() const { return stage_ == Stage::product ? nullptr : &epilogue_; }

 private:
  enum class Stage : uint8_t { product, standardise, residual, relu, formula, norm };

  bool add_view(const View& view);
  bool add_standardise(const ops::Call& call);
  bool add_formula(const ops::Call& call, const View* chained);
  bool add_to_tile(const Formula& formula, const std::array<std::optional<Matrix>, kFormulaInputs>& operands);
  bool add_norm(const ops::Call& call);
  [[nodiscard]] std::optional<Matrix> matrix_of(const View& operand) const;
  [[nodiscard]] bool suits_tile(const Matrix& operand) const;

  View result_;
  int column_axis_;
  bool is_open_;
  Stage stage_ = Stage::product;
  Epilogue epilogue_;
};

}  // namespace sb::graph
