// Factorisations by reflections and rotations: QR, the Hermitian eigenproblem and the SVD.
#include "runtime/routines/eigen.h"

// After the configuration.
#include <eigen3/Eigen/Eigenvalues>
#include <eigen3/Eigen/QR>
#include <eigen3/Eigen/SVD>

namespace tensmith::runtime {
namespace {

// Each value takes two or three steps of the QR iteration. LAPACK gives up at this many too.
constexpr Index steps_per_value = 30;

// Reflections are applied in groups of this many, as matrix products, where there are more.
constexpr Index group_size = 32;

template <class T>
using View = Eigen::Ref<Matrix<T>>;

template <class T>
[[gnu::noinline]] void add_product(View<T> sums, const View<T>& a, const View<T>& b) {
  Eigen::internal::generic_product_impl<View<T>, View<T>>::scaleAndAddTo(sums, a, b, 1);
}

// Multiplies C by H0 H1 ..., or by the adjoint of that. Hi is I - factors[i] v v', where v has a 1
// in row i, and then what column i of `v` has below that. The product is I - V T V'. Eigen's own
// form of this takes longer to compile than the rest of the file.
template <class T>  // NOLINTNEXTLINE(performance-unnecessary-value-param): a view to write to
[[gnu::noinline]] void reflect_by_group(Matrix<T> v, const T* factors, View<T> c, bool adjoint) {
  const Index count = v.cols();
  for (Index j = 0; j < count; ++j) {
    v.col(j).head(j).setZero();
    v(j, j) = 1;
  }
  Matrix<T> rows = v.adjoint();
  Matrix<T> overlaps = Matrix<T>::Zero(count, count);
  add_product<T>(overlaps, rows, v);
  Matrix<T> minus_t = Matrix<T>::Zero(count, count);
  for (Index j = 0; j < count; ++j) {
    for (Index i = 0; i < j; ++i) minus_t.col(j) -= factors[j] * overlaps(i, j) * minus_t.col(i);
    minus_t(j, j) = -factors[j];
  }
  if (adjoint) minus_t = Matrix<T>(minus_t.adjoint());
  Matrix<T> projections = Matrix<T>::Zero(count, c.cols());
  add_product<T>(projections, rows, c);
  Matrix<T> weights = Matrix<T>::Zero(count, c.cols());
  add_product<T>(weights, minus_t, projections);
  add_product<T>(c, v, weights);
}

// The first columns of H0 H1 ... times `corner`, which an identity extends. The reflections are
// those of `vectors` without its first `shift` rows.
template <class T>
[[gnu::noinline]] Matrix<T> reflected(const Matrix<T>& vectors, const Vector<T>& factors,
                                      Index shift, const Matrix<double>& corner, Index columns) {
  Matrix<T> result = Matrix<T>::Identity(vectors.rows(), columns);
  result.topLeftCorner(corner.rows(), corner.cols()) = corner.cast<T>();
  const Index step = factors.size() > group_size ? group_size : 1;
  for (Index end = factors.size(); end > 0; end -= step) {
    const Index first = std::max<Index>(end - step, 0);
    const Index rows = vectors.rows() - first - shift;
    View<T> changed = result.bottomRightCorner(rows, columns - (corner.size() > 0 ? 0 : first));
    if (step > 1) {
      reflect_by_group<T>(vectors.block(first + shift, first, rows, end - first), &factors[first],
                          changed, false);
      continue;
    }
    const auto v = vectors.col(first).tail(rows - 1);
    for (Index j = 0; j < changed.cols(); ++j) {
      const T weight = factors[first] * (changed(0, j) + v.dot(changed.col(j).tail(rows - 1)));
      changed(0, j) -= weight;
      changed.col(j).tail(rows - 1) -= weight * v;
    }
  }
  return result;
}

// (A) -> (R above the reflectors, their factors, the first columns of Q, info), with integers
// {rows, columns, columns of Q}. The first two are as LAPACK's geqrf gives them.
template <class T>
void qr(const RoutineArguments& call) {
  const Index m = call.integers[0];
  const Index n = call.integers[1];
  const Index q_columns = call.integers[2];
  const Index k = std::min(m, n);
  const int64_t bytes = sizeof(T) * m * (n + q_columns);
  for_each_matrix(call, call.buffer<int32_t>(4), bytes, [&](int64_t index) {
    Matrix<T> a = stored<T>(call, 0, index, m, n);
    const double scale = normalize(a);
    Vector<T> factors(k);
    for (Index first = 0; first < k; first += group_size) {
      const Index width = std::min(group_size, n - first);
      View<T> panel = a.block(first, first, m - first, width);
      auto own = factors.segment(first, std::min(group_size, k - first));
      Eigen::internal::householder_qr_inplace_unblocked(panel, own);
      own = own.conjugate();
      if (first + width == n) break;
      reflect_by_group<T>(panel.leftCols(own.size()), own.data(),
                          a.bottomRightCorner(m - first, n - first - width), true);
    }
    for (Index j = 0; j < n && !std::isnan(scale); ++j) a.col(j).head(std::min(j + 1, m)) *= scale;
    stored<T>(call, 1, index, m, n) = a;
    stored<T>(call, 2, index, k, 1) = factors;
    if (q_columns > 0) {
      stored<T>(call, 3, index, m, q_columns) = reflected(a, factors, 0, {}, q_columns);
    }
    return succeeded;
  });
}

// (A) -> (ascending eigenvalues, eigenvectors, info), with integers {n, n or 0 for no vectors}. A
// is not read above its diagonal.
template <class T>
void eigh(const RoutineArguments& call) {
  const Index n = call.integers[0];
  const Index vectors = call.integers[1];
  const int64_t bytes = sizeof(T) * (n * n + 2 * vectors * vectors);
  for_each_matrix(call, call.buffer<int32_t>(3), bytes, [&](int64_t index) {
    if (n == 0) return succeeded;
    Matrix<T> a = stored<T>(call, 0, index, n, n);
    for (Index j = 0; j < n; ++j) {
      a.col(j).head(j).setZero();
      a(j, j) = std::real(a(j, j));
    }
    const double scale = normalize(a);
    if (std::isnan(scale)) return not_finite;
    Vector<T> factors(n - 1);
    Eigen::internal::tridiagonalization_inplace(a, factors);
    Vector<double> values = a.diagonal().real();
    Vector<double> beside(n - 1);
    for (Index i = 0; i + 1 < n; ++i) beside[i] = std::real(a(i + 1, i));
    Matrix<double> rotations = Matrix<double>::Identity(vectors, vectors);
    if (Eigen::internal::computeFromTridiagonal_impl(values, beside, steps_per_value, vectors > 0,
                                                     rotations) != Eigen::Success) {
      return not_converged;
    }
    stored<double>(call, 1, index, n, 1) = values * scale;
    if (vectors > 0) {
      stored<T>(call, 2, index, n, n) = reflected<T>(a, factors.conjugate(), 1, rotations, n);
    }
    return succeeded;
  });
}

// Takes (y, z) to (length, 0).
struct Rotation {
  Rotation(double y, double z) : length(std::sqrt(y * y + z * z)) {
    if (length < 1e-140) length = std::hypot(y, z);
    if (length == 0) return;
    c = y / length;
    s = z / length;
  }
  void apply(Matrix<double>& columns, Index first, Index second) const {
    if (columns.size() > 0) columns.applyOnTheRight(first, second, Eigen::JacobiRotation(c, -s));
  }

  double length, c = 1, s = 0;
};

// The SVD of an upper bidiagonal matrix, by Golub and Kahan's iteration. Eigen's BDCSVD takes as
// long to compile as all these routines together, and its JacobiSVD is many times slower.
struct Bidiagonal {
  Vector<double> d, e;  // on the diagonal, and above it
  Matrix<double> u, v;  // identities at first, or empty

  bool diagonalize() {
    const Index n = d.size();
    const double negligible = std::numeric_limits<double>::epsilon() *
                              std::max(d.lpNorm<Eigen::Infinity>(), e.lpNorm<Eigen::Infinity>());
    Index steps = 0;
    for (Index last = n - 1; last > 0;) {
      Index first = last;
      while (first > 0 && std::abs(e[first - 1]) > negligible) --first;
      if (first > 0) e[first - 1] = 0;
      if (first == last) {
        --last;
        continue;
      }
      if (++steps > steps_per_value * n) return false;
      Index zero = first;
      while (zero <= last && std::abs(d[zero]) > negligible) ++zero;
      if (zero < last) {
        clear_row(zero, last);
      } else if (zero == last) {
        clear_last_column(first, last);
      } else {
        sweep(first, last);
      }
    }
    order();
    return true;
  }

 private:
  void clear_row(Index row, Index last) {
    d[row] = 0;
    double bulge = std::exchange(e[row], 0);
    for (Index j = row + 1; j <= last; ++j) {
      const Rotation rotation(d[j], bulge);
      rotation.apply(u, j, row);
      d[j] = rotation.length;
      bulge = -rotation.s * e[j];
      e[j] *= rotation.c;
    }
  }

  void clear_last_column(Index first, Index last) {
    d[last] = 0;
    double bulge = std::exchange(e[last - 1], 0);
    for (Index j = last - 1; j >= first; --j) {
      const Rotation rotation(d[j], bulge);
      rotation.apply(v, j, last);
      d[j] = rotation.length;
      if (j == first) break;
      bulge = -rotation.s * e[j - 1];
      e[j - 1] *= rotation.c;
    }
  }

  // Wilkinson's, for B'B.
  double shift(Index first, Index last) const {
    const double above = last - 1 > first ? e[last - 2] : 0;
    const double corner = d[last] * d[last] + e[last - 1] * e[last - 1];
    const double half_gap = (d[last - 1] * d[last - 1] + above * above - corner) / 2;
    const double beside = d[last - 1] * e[last - 1];
    const double root = std::sqrt(half_gap * half_gap + beside * beside);
    return corner - beside * beside / (half_gap + std::copysign(root, half_gap));
  }

  void sweep(Index first, Index last) {
    double y = d[first] * d[first] - shift(first, last);
    double z = d[first] * e[first];
    for (Index k = first; k < last; ++k) {
      const Rotation right(y, z);
      right.apply(v, k, k + 1);
      if (k > first) e[k - 1] = right.length;
      const Rotation left(right.c * d[k] + right.s * e[k], right.s * d[k + 1]);
      left.apply(u, k, k + 1);
      const double above = right.c * e[k] - right.s * d[k];
      const double below = right.c * d[k + 1];
      d[k] = left.length;
      d[k + 1] = left.c * below - left.s * above;
      y = left.c * above + left.s * below;
      z = left.s * e[k + 1];
      e[k + 1] *= left.c;
    }
    e[last - 1] = y;
  }

  void order() {
    for (Index i = 0; i < d.size(); ++i) {
      if (d[i] < 0 && v.size() > 0) v.col(i) *= -1;
      d[i] = std::abs(d[i]);
    }
    for (Index i = 0; i < d.size(); ++i) {
      const Index largest = std::max_element(d.data() + i, d.data() + d.size()) - d.data();
      std::swap(d[i], d[largest]);
      if (largest == i || u.size() == 0) continue;
      u.col(i).swap(u.col(largest));
      v.col(i).swap(v.col(largest));
    }
  }
};

// (A) -> (U, descending values, V, info), with integers {rows, columns, columns of U, columns of
// V}. The last two are both 0 for no vectors.
template <class T>
void svd(const RoutineArguments& call) {
  // A wide matrix is factorised as its adjoint, for which U and V change places.
  const int wide = call.integers[0] < call.integers[1] ? 1 : 0;
  const Index m = call.integers[wide];
  const Index n = call.integers[1 - wide];
  const Index u_columns = call.integers[2 + wide];
  const Index v_columns = call.integers[3 - wide];
  const int64_t bytes = sizeof(T) * (m * (n + u_columns) + 4 * n * v_columns);
  for_each_matrix(call, call.buffer<int32_t>(4), bytes, [&](int64_t index) {
    Stored<T> u = stored<T>(call, 1 + 2 * wide, index, m, u_columns);
    if (n == 0) {
      u.setIdentity();
      return succeeded;
    }
    Matrix<T> a = wide ? Matrix<T>(stored<T>(call, 0, index, n, m).adjoint())
                       : Matrix<T>(stored<T>(call, 0, index, m, n));
    const double scale = normalize(a);
    if (std::isnan(scale)) return not_finite;
    Bidiagonal b{Vector<double>(n), Vector<double>::Zero(n),
                 Matrix<double>::Identity(v_columns, v_columns)};
    b.v = b.u;
    Eigen::internal::upperbidiagonalization_inplace_unblocked(a, b.d.data(), b.e.data());
    if (!b.diagonalize()) return not_converged;
    stored<double>(call, 2, index, n, 1) = b.d * scale;
    if (v_columns == 0) return succeeded;
    u = reflected<T>(a, a.diagonal().conjugate(), 0, b.u, u_columns);
    stored<T>(call, 3 - 2 * wide, index, n, n) =
        reflected<T>(a.topRows(n).adjoint(), a.template diagonal<1>(), 1, b.v, n);
    return succeeded;
  });
}

}  // namespace
}  // namespace tensmith::runtime

TENSMITH_MATRIX_ROUTINE(qr)
TENSMITH_MATRIX_ROUTINE(eigh)
TENSMITH_MATRIX_ROUTINE(svd)
