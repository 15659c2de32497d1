// The eigenvalues and eigenvectors of any square matrix.
#include "runtime/routines/eigen.h"

// After the configuration.
#include <eigen3/Eigen/Eigenvalues>

namespace tensmith::runtime {
namespace {

// Scales rows and columns by powers of two until their norms are close, which keeps the eigenvalues
// and lessens their errors. The eigenvectors of the original are those of the result times the
// scales.
template <class T>
Vector<double> balance(Matrix<T>& a) {
  constexpr int max_rounds = 32;
  Vector<double> scales = Vector<double>::Ones(a.rows());
  bool changed = true;
  for (int round = 0; round < max_rounds && std::exchange(changed, false); ++round) {
    for (Index i = 0; i < a.rows(); ++i) {
      const double column = a.col(i).norm();
      const double row = a.row(i).norm();
      if (column == 0 || row == 0) continue;
      int exponent = 0;
      frexp(row / column, &exponent);
      const double factor = ldexp(1, exponent / 2);
      if (column * factor + row / factor >= 0.95 * (column + row)) continue;
      a.col(i) *= factor;
      a.row(i) /= factor;
      scales[i] *= factor;
      changed = true;
    }
  }
  return scales;
}

// A = U T U', with T upper triangular. U may be left out.
struct SchurForm {
  Matrix<Complex> t, u;

  // A real form has a block of two for each conjugate pair. The positive imaginary part comes
  // first.
  void split_blocks() {
    for (Index i = 0; i + 1 < t.rows(); ++i) {
      if (t(i + 1, i) == 0.0) continue;
      const Complex half_gap = (t(i, i) - t(i + 1, i + 1)) * 0.5;
      const Complex square = half_gap * half_gap + t(i, i + 1) * t(i + 1, i);
      const Complex value((t(i, i) - half_gap).real(), std::sqrt(std::abs(square.real())));
      Eigen::JacobiRotation<Complex> rotation;
      rotation.makeGivens(value - t(i + 1, i + 1), t(i + 1, i));
      t.applyOnTheLeft(i, i + 1, rotation.adjoint());
      t.applyOnTheRight(i, i + 1, rotation);
      if (u.size() > 0) u.applyOnTheRight(i, i + 1, rotation);
      t(i, i) = value;
      t(i + 1, i + 1) = std::conj(value);
      t(i + 1, i) = 0;
    }
  }

  // By substitution, which rescales as it goes: repeated values make the entries grow without
  // bound.
  Vector<Complex> eigenvector(Index k) const {
    constexpr double large = 1e100;
    const double least_gap =
        std::max(std::numeric_limits<double>::epsilon() * magnitude(t(k, k)), 1 / large);
    Vector<Complex> x = -t.col(k).head(k + 1);
    x[k] = 1;
    for (Index i = k - 1; i >= 0; --i) {
      const Complex gap = t(i, i) - t(k, k);
      x[i] /= magnitude(gap) < least_gap ? least_gap : gap;
      if (magnitude(x[i]) > large) x *= 1 / magnitude(x[i]);
      x.head(i) -= x[i] * t.col(i).head(i);
    }
    Vector<Complex> vector = Vector<Complex>::Zero(t.rows());
    for (Index i = 0; i <= k; ++i) vector += x[i] * u.col(i);
    return vector;
  }
};

// False if the iteration does not converge. The steps before it are spelled out, since Eigen's own
// would double the time that this file takes to compile.
template <class T>
bool find_schur_form(const Matrix<T>& a, bool with_vectors, SchurForm& form) {
  const Index n = a.rows();
  const Eigen::HessenbergDecomposition<Matrix<T>> hessenberg(a);
  Matrix<T> h = hessenberg.packedMatrix();
  Matrix<T> q = Matrix<T>::Identity(n, n);
  Vector<T> space(n);
  // A low rank leaves rounding errors that dwindle until they underflow, which stalls the
  // iteration.
  const double negligible = 1e-32 * a.norm();
  for (Index i = 0; i + 1 < n; ++i) {
    auto below = h.col(i).tail(n - i - 2);
    const T factor = Eigen::numext::conj(hessenberg.householderCoefficients()[i]);
    if (with_vectors)
      q.rightCols(n - i - 1).applyHouseholderOnTheRight(below, factor, space.data());
    below.setZero();
    if (magnitude(h(i + 1, i)) < negligible) h(i + 1, i) = 0;
  }
  std::conditional_t<std::is_same_v<T, double>, Eigen::RealSchur<Matrix<T>>,
                     Eigen::ComplexSchur<Matrix<T>>>
      schur(n);
  if (schur.computeFromHessenberg(h, q, with_vectors).info() != Eigen::Success) return false;
  form.t = schur.matrixT().template cast<Complex>();
  if (with_vectors) form.u = schur.matrixU().template cast<Complex>();
  if constexpr (std::is_same_v<T, double>) form.split_blocks();
  return true;
}

// (A) -> (eigenvalues, eigenvectors, info), with integers {n, n or 0 for no vectors}. Both are
// complex. Each vector has length 1, and its largest entry is real.
template <class T>
void eig(const RoutineArguments& call) {
  const Index n = call.integers[0];
  const Index vector_count = call.integers[1];
  for_each_matrix(call, call.buffer<int32_t>(3), 10 * sizeof(T) * n * n, [&](int64_t index) {
    if (n == 0) return succeeded;
    Matrix<T> a = stored<T>(call, 0, index, n, n);
    const double scale = normalize(a);
    if (std::isnan(scale)) return not_finite;
    const Vector<double> scales = balance(a);
    SchurForm form;
    if (!find_schur_form(a, vector_count > 0, form)) return not_converged;
    stored<Complex>(call, 1, index, n, 1) = form.t.diagonal() * scale;
    Stored<Complex> vectors = stored<Complex>(call, 2, index, vector_count, vector_count);
    for (Index j = 0; j < vector_count; ++j) {
      if (std::is_same_v<T, double> && form.t(j, j).imag() < 0) {
        vectors.col(j) = vectors.col(j - 1).conjugate();
        continue;
      }
      Vector<Complex> vector = form.eigenvector(j).cwiseProduct(scales);
      Complex& largest = *std::max_element(vector.data(), vector.data() + n,
                                           [](Complex x, Complex y) { return abs(x) < abs(y); });
      vector *= 1.0 / largest;
      largest = 1;
      if (std::is_same_v<T, double> && form.t(j, j).imag() == 0) vector.imag().setZero();
      vectors.col(j) = vector * (1 / vector.norm());
    }
    return succeeded;
  });
}

}  // namespace
}  // namespace tensmith::runtime

TENSMITH_MATRIX_ROUTINE(eig)
