// Assertions for the tests of the C++ API, which see only its public headers.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <tensmith/tensmith.h>

namespace tensmith::testing {

using Numbers = std::vector<double>;
using Sizes = std::vector<int64_t>;

// Takes a tensor.
inline auto Holds(const Numbers& expected, double tolerance = 1e-6) {
  return ::testing::ResultOf([](const Tensor& x) { return x.to_vector<double>(); },
                             ::testing::Pointwise(::testing::DoubleNear(tolerance), expected));
}

// Takes a function, which must blame the user.
inline auto Fails(const std::string& part) {
  return ::testing::Throws<Error>(
      ::testing::AllOf(::testing::Property(&Error::what, ::testing::HasSubstr(part)),
                       ::testing::Property(&Error::kind, Error::Kind::user)));
}

}  // namespace tensmith::testing

#define EXPECT_FAILS(statement, part) EXPECT_THAT([&] { (void)(statement); }, Fails(part))
