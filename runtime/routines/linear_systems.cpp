// Elimination: the LU, Cholesky and LDL factorisations, and substitution.
#include "runtime/routines/eigen.h"

namespace Eigen::internal {

template <>
struct scalar_score_coeff_op<std::complex<double>> {
  using result_type = double;
  double operator()(const std::complex<double>& x) const { return tensmith::runtime::magnitude(x); }
};
template <>
struct functor_traits<scalar_score_coeff_op<std::complex<double>>> {
  enum { Cost = 3, PacketAccess = 0 };
};

}  // namespace Eigen::internal

#include <eigen3/Eigen/Cholesky>
#include <eigen3/Eigen/LU>

namespace tensmith::runtime {
namespace {

// (A) -> (LU, pivots, info), with integers {rows, columns}. Pivots count from 1.
template <class T>
void lu(const RoutineArguments& call) {
  using Solver = Eigen::internal::partial_lu_impl<T, Eigen::RowMajor, int32_t>;
  const Index m = call.integers[0];
  const Index n = call.integers[1];
  const Index k = std::min(m, n);
  for_each_matrix(call, call.buffer<int32_t>(3), 0, [&](int64_t index) -> int32_t {
    if (k == 0) return succeeded;
    Stored<T> a = stored<T>(call, 1, index, m, n);
    a = stored<T>(call, 0, index, m, n);
    int32_t* pivots = call.buffer<int32_t>(2) + index * k;
    int32_t swaps = 0;
    const Index zero_pivot = Solver::blocked_lu(m, k, a.data(), n, pivots, swaps);
    if (n > k) {
      typename Solver::BlockType left = a.leftCols(k);
      typename Solver::BlockType right = a.rightCols(n - k);
      for (Index i = 0; i < k; ++i) right.row(i).swap(right.row(pivots[i]));
      left.template triangularView<Eigen::UnitLower>().solveInPlace(right);
    }
    for (Index i = 0; i < k; ++i) ++pivots[i];
    return zero_pivot + 1;
  });
}

// (A) -> (L, info), with integers {n}. Above the diagonal, A is not read and L is unspecified.
template <class T>
void cholesky(const RoutineArguments& call) {
  const Index n = call.integers[0];
  for_each_matrix(call, call.buffer<int32_t>(2), 0, [&](int64_t index) -> int32_t {
    Stored<T> a = stored<T>(call, 1, index, n, n);
    a = stored<T>(call, 0, index, n, n);
    const Index failed = Eigen::internal::llt_inplace<T, Eigen::Lower>::blocked(a);
    for (Index i = 0; i < (failed < 0 ? n : failed); ++i) {
      if (std::isnan(std::real(a(i, i)))) return i + 1;
    }
    return failed + 1;
  });
}

// Gives Eigen's kernel its packing space, so that it allocates nothing.
template <class T>
struct ScratchBlocking : Eigen::internal::level3_blocking<T, T> {
  ScratchBlocking(void* scratch, Index rows, Index depth) {
    this->m_mc = rows;
    this->m_kc = depth;
    this->m_blockA = static_cast<T*>(scratch);
    this->m_blockB = this->m_blockA + (rows * depth + 7) / 8 * 8;
  }
};

// (L, B) -> X, with integers {n, columns, panel}. A task is one panel of columns of one matrix, and
// has scratch for (n + panel + 8) * panel elements. L is not read above its diagonal.
template <class T>
void substitute(const RoutineArguments& call) {
  const Index n = call.integers[0];
  const Index columns = call.integers[1];
  const Index panel = call.integers[2];
  const Index panels = (columns + panel - 1) / panel;
  for (int64_t task = call.begin; task < call.end && n > 0; ++task) {
    const int64_t index = task / panels;
    const Index first = task % panels * panel;
    const Index width = std::min(panel, columns - first);
    const Stored<T> l = stored<T>(call, 0, index, n, n);
    const Stored<T> b = stored<T>(call, 1, index, n, columns);
    Stored<T> x = stored<T>(call, 2, index, n, columns);
    if (columns == 1) {
      const Eigen::Map<Vector<T>> known(x.data(), n);
      for (Index i = 0; i < n; ++i) {
        const T sum = l.row(i).head(i).transpose().cwiseProduct(known.head(i)).sum();
        x(i, 0) = (b(i, 0) - sum) / l(i, i);
      }
      continue;
    }
    // Read by columns, the same memory holds X' L' = B'.
    x.middleCols(first, width) = b.middleCols(first, width);
    ScratchBlocking<T> blocking(call.scratch, width, std::min(n, panel));
    Eigen::internal::triangular_solve_matrix<T, Index, Eigen::OnTheRight, Eigen::Upper, false,
                                             Eigen::ColMajor, Eigen::ColMajor, 1>::run(n, width,
                                                                                       l.data(), n,
                                                                                       &x(0, first),
                                                                                       1, columns,
                                                                                       blocking);
  }
}

// The entry that mirrors x across the diagonal.
template <class T>
T mirrored(const T& x, bool hermitian) {
  return hermitian ? Eigen::numext::conj(x) : x;
}

struct Pivot {
  Index row;
  Index size;  // of the diagonal block; 0 if the column is all zeros
};

template <class T>
Pivot bunch_kaufman_pivot(const Stored<T>& a, Index k) {
  const auto largest_beside_diagonal = [&](Index row) {
    std::pair<double, Index> best = {0, row};
    for (Index j = k; j < a.cols(); ++j) {
      if (j != row && magnitude(a(row, j)) > best.first) best = {magnitude(a(row, j)), j};
    }
    return best;
  };
  const double alpha = (1 + std::sqrt(17.0)) / 8;  // gives the least bound on growth
  const double diagonal = magnitude(a(k, k));
  const auto [here, row] = largest_beside_diagonal(k);
  if (std::isnan(diagonal) || (diagonal == 0 && here == 0)) return {k, 0};
  if (diagonal >= alpha * here) return {k, 1};
  const double there = largest_beside_diagonal(row).first;
  if (diagonal >= alpha * here * (here / there)) return {k, 1};
  return {row, magnitude(a(row, row)) >= alpha * there ? 1 : 2};
}

// (A) -> (LD, pivots, info), with integers {n, hermitian}, in the form of LAPACK's sytrf for the
// lower triangle. Eigen's LDLT has no blocks of two, which an indefinite matrix may need.
template <class T>
void ldl(const RoutineArguments& call) {
  const Index n = call.integers[0];
  const bool hermitian = call.integers[1] != 0;
  for_each_matrix(call, call.buffer<int32_t>(3), 0, [&](int64_t index) {
    Stored<T> a = stored<T>(call, 1, index, n, n);
    a = stored<T>(call, 0, index, n, n);
    for (Index i = 0; i < n; ++i) {
      for (Index j = 0; j < i; ++j) a(j, i) = mirrored(a(i, j), hermitian);
    }
    int32_t* pivots = call.buffer<int32_t>(2) + index * n;
    int32_t info = succeeded;
    for (Index k = 0; k < n;) {
      for (Index i = k; hermitian && i < n; ++i) a(i, i) = std::real(a(i, i));
      const auto [row, size] = bunch_kaufman_pivot(a, k);
      const Index last = size == 2 ? k + 1 : k;
      const Index rest = n - last - 1;
      pivots[k] = pivots[last] = size == 2 ? -(row + 1) : row + 1;
      if (size == 0 && info == succeeded) info = k + 1;
      for (Index j = k; j < n; ++j) std::swap(a(last, j), a(row, j));
      for (Index i = k; i < n; ++i) std::swap(a(i, last), a(i, row));
      const T determinant = a(k, k) * a(last, last) - a(k, last) * a(last, k);
      for (Index i = last + 1; size > 0 && i < n; ++i) {
        const T x = a(i, k);
        const T y = a(i, last);
        a(i, k) = size == 1 ? x / a(k, k) : (x * a(last, last) - y * a(last, k)) / determinant;
        if (size == 2) a(i, last) = (y * a(k, k) - x * a(k, last)) / determinant;
        for (Index j = k; j <= last; ++j) a.row(i).tail(rest) -= a(i, j) * a.row(j).tail(rest);
      }
      k = last + 1;
    }
    return info;
  });
}

// (LD, pivots, B) -> (X, info), with integers {n, columns, hermitian}. The info is the first pivot
// that `ldl` cannot have given.
template <class T>
void ldl_solve(const RoutineArguments& call) {
  const Index n = call.integers[0];
  const Index columns = call.integers[1];
  const bool hermitian = call.integers[2] != 0;
  for_each_matrix(call, call.buffer<int32_t>(4), 0, [&](int64_t index) -> int32_t {
    const Stored<T> a = stored<T>(call, 0, index, n, n);
    const int32_t* pivots = call.buffer<int32_t>(1) + index * n;
    Stored<T> x = stored<T>(call, 3, index, n, columns);
    x = stored<T>(call, 2, index, n, columns);
    for (Index k = 0; k < n;) {
      const Index last = pivots[k] < 0 ? k + 1 : k;
      const Index row = std::abs(Index{pivots[k]}) - 1;
      if (row < 0 || row >= n || last >= n || pivots[last] != pivots[k]) return k + 1;
      x.row(last).swap(x.row(row));
      for (Index i = last + 1; i < n; ++i) {
        for (Index j = k; j <= last; ++j) x.row(i) -= a(i, j) * x.row(j);
      }
      const T above = mirrored(a(last, k), hermitian);
      const T determinant = a(k, k) * a(last, last) - above * a(last, k);
      for (Index j = 0; j < columns; ++j) {
        const T u = x(k, j);
        const T v = x(last, j);
        x(k, j) = last == k ? u / a(k, k) : (a(last, last) * u - above * v) / determinant;
        if (last > k) x(last, j) = (a(k, k) * v - a(last, k) * u) / determinant;
      }
      k = last + 1;
    }
    for (Index last = n - 1; last >= 0;) {
      const Index k = pivots[last] < 0 ? last - 1 : last;
      for (Index i = last + 1; i < n; ++i) {
        for (Index j = k; j <= last; ++j) x.row(j) -= mirrored(a(i, j), hermitian) * x.row(i);
      }
      x.row(last).swap(x.row(std::abs(pivots[last]) - 1));
      last = k - 1;
    }
    return succeeded;
  });
}

}  // namespace
}  // namespace tensmith::runtime

TENSMITH_MATRIX_ROUTINE(lu)
TENSMITH_MATRIX_ROUTINE(cholesky)
TENSMITH_MATRIX_ROUTINE(substitute)
TENSMITH_MATRIX_ROUTINE(ldl)
TENSMITH_MATRIX_ROUTINE(ldl_solve)

// (pivots) -> (order, inverse), with integers {pivots, rows}: after the swaps, row i is the one
// that was at order[i]. A pivot that is out of range swaps nothing.
TENSMITH_ROUTINE(matrix_row_order) {
  const int64_t count = call.integers[0];
  const int64_t rows = call.integers[1];
  for (int64_t index = call.begin; index < call.end; ++index) {
    const int32_t* pivots = call.buffer<int32_t>(0) + index * count;
    int64_t* order = call.buffer<int64_t>(1) + index * rows;
    int64_t* inverse = call.buffer<int64_t>(2) + index * rows;
    for (int64_t i = 0; i < rows; ++i) order[i] = i;
    for (int64_t i = 0; i < std::min(count, rows); ++i) {
      if (pivots[i] >= 1 && pivots[i] <= rows) std::swap(order[i], order[pivots[i] - 1]);
    }
    for (int64_t i = 0; i < rows; ++i) inverse[order[i]] = i;
  }
}
