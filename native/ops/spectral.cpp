// The QR, the symmetric eigendecomposition and the SVD.
#include "cpu/drivers/spectral.h"

#include "ops/families.h"
#include "ops/rule.h"

namespace sb::ops {
namespace {

void check_float64(const char* what, const View& x) {
  if (x.dtype != DType::float64) fail_type(what, " must have dtype float64, not ", name_of(x.dtype));
}

// What the rules share.
struct Factorisation : Rule {
  using Rule::Rule;
  const View& a = array("a");

  [[nodiscard]] int64_t rows() const { return a.shape[-2]; }
  [[nodiscard]] int64_t cols() const { return a.shape[-1]; }
  [[nodiscard]] int64_t least() const { return std::min(rows(), cols()); }

  void check_matrices() const {
    check_float64("the matrix", a);
    if (a.ndim() < 2) fail("expected a matrix or a stack of them, not an array of ", a.ndim(), " dimensions");
  }
  void add_matrices(Results& y, bool wanted = true) const {
    wanted ? y.add(DType::float64, a.ndim()) : y.add_none();
  }
  void add_lists(Results& y) const { y.add(DType::float64, a.ndim() - 1); }

  // The shapes of one matrix's results.
  void set_shapes(Results& y, std::initializer_list<Dims> shapes) const {
    dense_bytes(a);  // a broadcast matrix can be too large to copy
    for (int i = 0; const Dims& own : shapes) {
      if (!y.is_none(i)) {
        y[i].shape = a.shape.first(a.ndim() - 2);
        for (const int64_t size : own) y[i].shape.push_back(size);
      }
      ++i;
    }
    y.depth = 16 + 4 * static_cast<double>(least());
  }
};

// Runs one of the rules below, from its `problem`.
template <class Own>
struct Running : Own {
  using Own::Own;

  void run(const Results& y, const auto& driver) const {
    // No memory holds more, and below it the size of the working memory cannot overflow.
    constexpr int64_t kMostEntries = int64_t{1} << 52;
    std::array<void*, kFactors> results{};
    bool is_empty = true;
    for (int i = 0; i < y.size(); ++i) {
      if (y.is_none(i)) continue;
      results[i] = y[i].data;
      is_empty = is_empty && y[i].size() == 0;
    }
    if (is_empty) return;
    if (this->a.size() > kMostEntries) fail_to_allocate(this->a);
    const View* weights = nullptr;
    if constexpr (requires { this->tau; }) weights = &this->tau;
    driver(this->problem(), this->a, weights, results);
  }
  void on_cpu(const Results& y) const { run(y, factorise); }
  void on_cuda(const Results& y) const { run(y, cuda::factorise); }
};

struct Householder : Factorisation {
  using Factorisation::Factorisation;

  void types(Results& y) const {
    check_matrices();
    add_matrices(y);
    add_lists(y);
  }
  void shapes(Results& y) const { set_shapes(y, {{rows(), cols()}, {least()}}); }
  [[nodiscard]] SpectralProblem problem() const {
    return spectral_problem(Factoring::householder, rows(), cols(), /*full=*/false, /*vectors=*/false);
  }
};

struct HouseholderProduct : Factorisation {
  using Factorisation::Factorisation;
  const View& tau = array("tau");
  int64_t columns = integer("columns");

  void types(Results& y) const {
    check_matrices();
    check_float64("tau", tau);
    check_ndim("tau", tau, a.ndim() - 1);
    add_matrices(y);
  }
  void shapes(Results& y) const {
    if (tau.shape.first(tau.ndim() - 1) != a.shape.first(a.ndim() - 2) || tau.shape[-1] > least())
      fail("tau of shape ", tau.shape, " does not fit reflections of shape ", a.shape);
    if (columns < 0 || columns > rows()) fail("a Q of ", rows(), " rows cannot have ", columns, " columns");
    set_shapes(y, {{rows(), columns}});
  }
  [[nodiscard]] SpectralProblem problem() const {
    return spectral_problem(Factoring::householder_product, rows(), cols(), /*full=*/false, /*vectors=*/true,
                            tau.shape[-1], columns);
  }
};

struct Qr : Factorisation {
  using Factorisation::Factorisation;
  bool complete = flag("complete"), vectors = flag("vectors"), long_chains = flag("long_chains");

  void types(Results& y) const {
    check_matrices();
    add_matrices(y, vectors);
    add_matrices(y);
  }
  void shapes(Results& y) const {
    const int64_t kept = complete ? rows() : least();
    set_shapes(y, {{rows(), kept}, {kept, cols()}});
  }
  [[nodiscard]] SpectralProblem problem() const {
    SpectralProblem p = spectral_problem(Factoring::qr, rows(), cols(), complete, vectors);
    p.long_chains = long_chains;
    return p;
  }
};

struct Eigh : Factorisation {
  using Factorisation::Factorisation;
  bool vectors = flag("vectors");

  void types(Results& y) const {
    check_matrices();
    add_lists(y);
    add_matrices(y, vectors);
  }
  void shapes(Results& y) const {
    if (rows() != cols()) fail("eigenvalues need square matrices, not shape ", a.shape);
    set_shapes(y, {{rows()}, {rows(), rows()}});
  }
  [[nodiscard]] SpectralProblem problem() const {
    return spectral_problem(Factoring::eigh, rows(), cols(), /*full=*/false, vectors);
  }
};

struct Svd : Factorisation {
  using Factorisation::Factorisation;
  bool full = flag("full"), vectors = flag("vectors");

  void types(Results& y) const {
    check_matrices();
    add_matrices(y, vectors);
    add_lists(y);
    add_matrices(y, vectors);
  }
  void shapes(Results& y) const {
    set_shapes(y, {{rows(), full ? rows() : least()}, {least()}, {full ? cols() : least(), cols()}});
  }
  [[nodiscard]] SpectralProblem problem() const {
    return spectral_problem(Factoring::svd, rows(), cols(), full, vectors);
  }
};

}  // namespace

Primitive define_householder(const char* name) { return define<Running<Householder>>(name); }
Primitive define_householder_product(const char* name) { return define<Running<HouseholderProduct>>(name); }
Primitive define_qr(const char* name) { return define<Running<Qr>>(name); }
Primitive define_eigh(const char* name) { return define<Running<Eigh>>(name); }
Primitive define_svd(const char* name) { return define<Running<Svd>>(name); }

}  // namespace sb::ops
