#include "ir/expr.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <ostream>
#include <thread>

#include "ir/error.h"

namespace tensmith {

// NOLINTNEXTLINE(readability-identifier-naming, misc-use-internal-linkage): GoogleTest's hook
void PrintTo(const Expr& expr, std::ostream* out) { *out << to_string(expr); }

namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr int64_t most = std::numeric_limits<int64_t>::max();
constexpr int64_t least = std::numeric_limits<int64_t>::min();

struct Simplifier : testing::Test {
  Expr n = Expr::symbol("n");
  Expr m = Expr::symbol("m");
  Expr p = Expr::symbol("p");
  Expr x = Expr::symbol("x", {});
};

TEST_F(Simplifier, PolynomialsHaveOneForm) {
  EXPECT_EQ((n + m) * (n - m), (n * n) - (m * m));
  EXPECT_EQ(2 * (n + 1) - n - n, 2);
  EXPECT_EQ(n * m * p, p * (m * n));
  EXPECT_NE(n, Expr::symbol("n", {.low = 1}));
  EXPECT_EQ(Expr::symbol("fixed", {.low = 3, .high = 3}), 3);
  EXPECT_EQ(Expr::counter("once", 1), 0);
  const Expr at_most_one = Expr::symbol("maybe", {0, 1});
  EXPECT_EQ(Expr::counter("i", at_most_one).extent(), at_most_one);
}

TEST_F(Simplifier, ConstantsDivideLikePython) {
  EXPECT_EQ(floor_div(-7, 2), -4);
  EXPECT_EQ(mod(-7, 2), 1);
  EXPECT_EQ(mod(7, -2), -1);
  EXPECT_EQ(ceil_div(most, 2), (most / 2) + 1);
  EXPECT_EQ(floor_div(n, 0), 0);
  EXPECT_EQ(mod(n, 0), 0);
}

TEST_F(Simplifier, OverflowIsAnError) {
  EXPECT_THAT([] { return Expr(most) + 1; }, ThrowsMessage<Error>(HasSubstr("overflows")));
  EXPECT_THROW(n * most * 2, Error);
  EXPECT_THROW(floor_div(least, -1), Error);
  EXPECT_EQ((n * m * 1000).bounds(), (Bounds{.low = 0}));
}

TEST_F(Simplifier, FlattenedIndicesComeApart) {
  for (const auto& [a, b] : {std::pair<Expr, Expr>{5, 7},
                             {n, m},
                             {n, 64},
                             {12, m},
                             {n + p, 2 * m},
                             {n, m + p},
                             {ceil_div(n, 2), ceil_div(m, 2)},
                             {n + 1, m + 1}}) {
    SCOPED_TRACE(concat(to_string(a), " by ", to_string(b)));
    Expr i = Expr::counter("i", p);
    Expr j = Expr::counter("j", a);
    Expr k = Expr::counter("k", b);
    Expr flat = (((i * a) + j) * b) + k;
    EXPECT_EQ(floor_div(flat, b), (i * a) + j);
    EXPECT_EQ(mod(flat, b), k);
    EXPECT_EQ(floor_div(flat, a * b), i);
    EXPECT_EQ(mod(flat, a * b), (j * b) + k);
    EXPECT_EQ(mod(floor_div(flat, b), a), j);
    EXPECT_EQ(floor_div((i * b) + (b - 1 - k), b), i);
  }
}

TEST_F(Simplifier, DigitsJoinAgain) {
  for (const auto& [a, b] : {std::pair<Expr, Expr>{5, 7},
                             {4, 8},
                             {n, m},
                             {n, 64},
                             {12, m},
                             {n + p, 2 * m},
                             {n, m + p},
                             {n + 1, m + 1}}) {
    SCOPED_TRACE(concat(to_string(a), " by ", to_string(b)));
    Expr t = Expr::counter("t", p * a * b);
    for (const Expr& flat : {t, (11 * t) + 1, (p * a * b) - 1 - t}) {
      Expr i = floor_div(flat, a * b);
      Expr j = mod(floor_div(flat, b), a);
      Expr k = mod(flat, b);
      EXPECT_EQ(floor_div(floor_div(flat, b), a), i);
      EXPECT_EQ(floor_div(mod(flat, a * b), b), j);
      EXPECT_EQ(mod(mod(flat, a * b), b), k);
      EXPECT_EQ((j * b) + k, mod(flat, a * b));
      EXPECT_EQ((((i * a) + j) * b) + k, flat);
      EXPECT_EQ((k * p) + (j * b * p) + (i * a * b * p), flat * p);
    }
  }
}

TEST_F(Simplifier, LanesStayContiguous) {
  Expr v = Expr::counter("v", n);
  Expr lane = Expr::counter("lane", 16);
  EXPECT_EQ(floor_div((16 * v) + lane, 64), floor_div(v, 4));
  EXPECT_EQ(mod((16 * v) + lane, 64), (16 * mod(v, 4)) + lane);
  EXPECT_EQ(stride_along(mod((16 * v) + lane, 64) * m, lane), m);
  EXPECT_EQ(stride_along(mod((16 * v) + lane, 24), lane), std::nullopt);
  EXPECT_EQ(stride_along(v * v, v), std::nullopt);

  Expr w = Expr::counter("w", ceil_div(n * m, 16));
  Expr flat = (16 * w) + lane;
  EXPECT_EQ((floor_div(flat, m) * m) + mod(flat, m), flat);
  EXPECT_EQ(floor_div(flat, 64 * m), floor_div(w, 4 * m));
}

TEST_F(Simplifier, NestedQuotientsMerge) {
  EXPECT_EQ(floor_div(floor_div(x, 3) + 1, 4), floor_div(x + 3, 12));
  EXPECT_EQ(floor_div(floor_div(n - 1, 2), 2) + 1, ceil_div(n, 4));
  EXPECT_EQ(floor_div(4 * n, 8), floor_div(n, 2));
}

TEST_F(Simplifier, ADivisorThatMayBeZeroCancelsOnlyOnRequest) {
  EXPECT_NE(floor_div(384 * n * m, n * m), 384);
  EXPECT_EQ(mod(384 * n * m, n * m), 0);
  EXPECT_EQ(exact_quotient(384 * n * m, n * m), 384);
  EXPECT_EQ(exact_quotient(6 * n * (m + p), 2 * (m + p)), 3 * n);
  EXPECT_EQ(exact_quotient((n * m) + 1, n), std::nullopt);
}

TEST_F(Simplifier, DominatedOperandsGo) {
  Expr j = Expr::counter("j", n);
  EXPECT_EQ(min(j, n - 1), j);
  EXPECT_EQ(min(n, most), n);
  EXPECT_EQ(max(x, least), x);
  EXPECT_EQ(max(min(n, m), n), n);
  EXPECT_EQ(min(min(n, 9), min(m, 5)), min(5, min(m, n)));
  EXPECT_EQ(max(n - min(n, 3), 0), n - min(n, 3));
  EXPECT_EQ((n - 1 - j).bounds().low, 0);
  EXPECT_TRUE(provably_less_equal(2 * Expr::counter("half", ceil_div(n, 2)), n - 1));
  EXPECT_TRUE(provably_less_equal(floor_div(Expr::counter("t", n * m), m), n - 1));
  EXPECT_FALSE(provably_less_equal(j, m));
}

TEST_F(Simplifier, ConditionsFold) {
  EXPECT_EQ(is_equal(n, -1), 0);
  EXPECT_EQ(is_equal(n, n), 1);
  EXPECT_EQ(is_less(n, n + 1), 1);
  EXPECT_EQ(is_less(Expr::counter("j", n), n), 1);
  EXPECT_EQ(select(is_less(n, 0), m, p), p);
  EXPECT_EQ(select(is_less(n, m), p, p), p);
  EXPECT_EQ(select(is_equal(n, 1), m, n).bounds().low, 0);
  EXPECT_EQ(is_equal(n, m).bounds(), (Bounds{.low = 0, .high = 1}));
  EXPECT_EQ(evaluate(is_less(x, 0), [](const Expr&) { return least; }), 1);
  EXPECT_EQ(evaluate(is_less(-1, x), [](const Expr&) { return most; }), 1);
}

TEST_F(Simplifier, SubstitutesAllAtOnce) {
  EXPECT_EQ(substitute(n - (2 * m), {{n, m}, {m, n}}), m - (2 * n));
  EXPECT_THAT(symbols_of(min(n, m) + n), ElementsAre(n, m));
  EXPECT_FALSE(depends_on(Expr::counter("j", n), n));
}

TEST_F(Simplifier, SharedPartsAreWalkedOnce) {
  Expr size = n;
  for (int i = 0; i < 60; ++i) size = mod((size * size) + 1, 1009 + i);
  int64_t value = evaluate(size, [](const Expr&) { return 5; });
  EXPECT_EQ(substitute(size, {{n, 5}}), value);
  EXPECT_THAT(symbols_of(size), ElementsAre(n));
}

TEST_F(Simplifier, Prints) {
  EXPECT_EQ(to_string(min(512, n) + mod(n, 3) + ceil_div(m, 2) + (n * 4)),
            "4*n + (m + 1)//2 + n%3 + min(n, 512)");
  EXPECT_EQ(to_string(-floor_div(n, 2 * m + 1) - 3), "-(n//(2*m + 1)) - 3");
  EXPECT_EQ(to_string(Expr::symbol("a \"b\"") * mod(n, 2)), R"("a \"b\""*(n%2))");
}

TEST_F(Simplifier, ThreadsAgree) {
  auto build = [&](Expr& result) {
    for (int i = 0; i < 2000; ++i) result = floor_div((n * (i % 7)) + m, 3);
  };
  Expr first;
  Expr second;
  std::thread other(build, std::ref(first));
  build(second);
  other.join();
  EXPECT_EQ(first, second);
}

// One thread finds a node just as the other drops the last use of it.
TEST_F(Simplifier, ThreadsShareShortLivedNodes) {
  auto build = [] {
    for (int i = 0; i < 200'000; ++i) ASSERT_EQ(Expr::counter("lane", 8).bounds().high, 7);
  };
  const std::jthread other(build);
  build();
}

}  // namespace
}  // namespace tensmith
