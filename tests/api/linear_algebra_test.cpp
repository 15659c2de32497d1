// The derivative rules of the matrix operators in forward mode, nested and mapped. The Python tests
// compare their first gradients with PyTorch's.
#include <functional>

#include "api/testing.h"

namespace tensmith::testing {
namespace {

Tensor of_systems(const Tensor& a) {
  const Tensor factor = linalg_cholesky(matmul(a, a.mT()));
  return linalg_solve(a, factor).sin().sum() + linalg_det(a) + linalg_matrix_exp(a / 4).sum();
}

Tensor of_spectra(const Tensor& a) {
  const auto [u, s, vh] = linalg_svd(a);
  return (matmul(u, vh) * s).sum() + linalg_eigvalsh(a + a.mT()).sin().sum();
}

void expect_consistent_derivatives(const std::function<Tensor(const Tensor&)>& f) {
  constexpr double step = 1e-5;
  const Tensor a = tensor(Numbers{3, 1, -1, 0.5, 2, 0, 1, -0.25, 4}, {3, 3});
  const Tensor direction = tensor(Numbers{1, -2, 0, 0.5, 1, 3, -1, 2, 1}, {3, 3});
  const auto gradient = [&](const Tensor& x) { return grad(f)(x); };
  const auto slope = [&](const Tensor& x) { return (gradient(x) * direction).sum(); };
  const auto [by_differences, forward, reverse, tangent, inner] = jit([&](const Tensor& x) {
    const Tensor sides = vmap(gradient)(stack({x + direction * step, x - direction * step}));
    return std::tuple((sides[0] - sides[1]) / (2 * step), jvp(gradient, x, direction).second,
                      grad(slope)(x), jvp(f, x, direction).second, slope(x));
  })(a);
  EXPECT_THAT(forward, Holds(by_differences.to_vector<double>()));
  EXPECT_THAT(reverse, Holds(by_differences.to_vector<double>()));
  EXPECT_THAT(tangent, Holds(inner.to_vector<double>(), 1e-10));
}

TEST(LinearAlgebra, SystemsHaveSecondDerivatives) { expect_consistent_derivatives(of_systems); }
TEST(LinearAlgebra, SpectraHaveSecondDerivatives) { expect_consistent_derivatives(of_spectra); }

TEST(LinearAlgebra, RefusesWhatIsNoSystem) {
  EXPECT_FAILS(linalg_inv(ones({2, 3})), "its matrices must be square");
  EXPECT_FAILS(linalg_inv(ones({2, 2}, DType::i64)), "convert it to f32, f64, c64 or c128");
  EXPECT_FAILS(linalg_solve(eye(2), ones({3})), "sizes 2 and 3 differ");
  EXPECT_FAILS(linalg_qr(eye(2), "full"), "but got 'full'");
  EXPECT_FAILS(linalg_matrix_norm(eye(2), 3), "no norm of order 3");
  EXPECT_FAILS(linalg_vector_norm(ones({0}), -1), "along an empty axis");
  EXPECT_FAILS(cov(eye(2), 1, tensor({1, -1})), "fweights cannot be negative");
}

}  // namespace
}  // namespace tensmith::testing
