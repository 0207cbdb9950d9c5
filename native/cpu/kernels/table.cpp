// Compiled once for each instruction set.
#include "cpu/kernels/table.h"

#include "cpu/kernels/adam.h"
#include "cpu/kernels/condition.h"
#include "cpu/kernels/convert.h"
#include "cpu/kernels/convolution.h"
#include "cpu/kernels/dot.h"
#include "cpu/kernels/elementwise.h"
#include "cpu/kernels/indexed.h"
#include "cpu/kernels/matmul.h"
#include "cpu/kernels/matmul_thin.h"
#include "cpu/kernels/norm.h"
#include "cpu/kernels/philox.h"
#include "cpu/kernels/pooling.h"
#include "cpu/kernels/random.h"
#include "cpu/kernels/recurrent.h"
#include "cpu/kernels/reduce.h"
#include "cpu/kernels/sliding.h"
#include "cpu/kernels/softmax.h"
#include "math/arithmetic.h"
#include "math/math.h"

namespace sb::SB_ISA {
namespace {

#define SB_FUNCTOR(space, name)           \
  struct name##_functor {                 \
    template <class... V>                 \
    SB_INLINE static auto apply(V... v) { \
      return space::name(v...);           \
    }                                     \
  };
#define SB_ARITHMETIC_FUNCTOR(name) SB_FUNCTOR(arithmetic, name)
#define SB_MATH_FUNCTOR(name) SB_FUNCTOR(math, name)
SB_UNARY_ARITHMETIC(SB_ARITHMETIC_FUNCTOR)
SB_BINARY_ARITHMETIC(SB_ARITHMETIC_FUNCTOR)
SB_UNARY_MATH(SB_MATH_FUNCTOR)
SB_BINARY_MATH(SB_MATH_FUNCTOR)

#define SB_MAP_UNARY(name) map_unary<T, name##_functor>,
#define SB_MAP_BINARY(name) map_binary<T, name##_functor>,

template <class T>
constexpr Kernels<T> kernels_for() {
  return {
      .lanes = kLanes<T>,
      .panel_width = kTileVectors * kLanes<T>,
      .thin_rows = kThinRows,
      .read = read<T>,
      .read_matrix = read_matrix<T>,
      .write = write<T>,
      .round = round<T>,
      .pack = pack<T>,
      .unary = {SB_UNARY(SB_MAP_UNARY)},
      .binary = {SB_BINARY(SB_MAP_BINARY)},
      .run_condition = run_condition<T>,
      .separate_chains = separate_chains<T>,
      .multiply = multiply<T>,
      .multiply_thin = multiply_thin<T>,
      .filter = filter<T>,
      .pack_indexed = pack_indexed<T>,
      .multiply_indexed = multiply_indexed<T>,
      .multiply_lanewise = multiply_lanewise<T>,
      .slide = slide<T>,
      .slide_square = slide_square<T>,
      .dot_blocks = dot_blocks<T>,
      .window_maxima = window_maxima<T>,
      .sum = sum<T>,
      .sum_rows = sum_rows<T>,
      .add_terms = add_terms<T>,
      .softmax = softmax<T>,
      .softmax_columns = softmax_columns<T>,
      .mask_scores = mask_scores<T>,
      .layer_norm = layer_norm<T>,
      .standardise = standardise<T>,
      .lstm_cell = lstm_cell<T>,
      .gru_cell = gru_cell<T>,
      .blending_gru_cell = blending_gru_cell<T>,
      .lstm_cell_backward = lstm_cell_backward<T>,
      .gru_cell_backward = gru_cell_backward<T>,
      .adam = adam<T>,
      .to_uniform = to_uniform<T>,
      .to_normal = to_normal<T>,
      .to_first_normal = to_first_normal<T>,
  };
}

}  // namespace

// Constant, so that loading the library runs no code of an instruction set that the CPU may lack.
extern constexpr KernelTable kTable{kernels_for<float>(), kernels_for<double>(), philox};

}  // namespace sb::SB_ISA
