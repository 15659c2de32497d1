// Builds random expressions, and beside each its values at some points, by plain arithmetic.
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "ir/error.h"
#include "ir/expr.h"
#include "seeds.h"

namespace tensmith {
namespace {

constexpr size_t point_count = 24;

struct Sample {
  Expr expr;
  std::array<int64_t, point_count> values{};
};

int64_t plain_div(int64_t a, int64_t b) {
  if (b == 0) return 0;
  return static_cast<int64_t>(std::floor(static_cast<double>(a) / static_cast<double>(b)));
}
int64_t plain_mod(int64_t a, int64_t b) { return b == 0 ? 0 : a - (b * plain_div(a, b)); }

class Trial {
 public:
  explicit Trial(uint64_t seed) : random_(seed) {
    for (int64_t value : {-3, -1, 1, 2, 3, 4, 6, 8, 12}) sizes_.push_back(constant(value));
    add_symbol("x", {});
    add_symbol("y", {.low = -4, .high = 5});
    for (const char* name : {"n", "m", "p"}) {
      Sample size = add_symbol(name, {.low = between(0, 3) / 3});
      sizes_.insert(sizes_.end(), 3, size);
    }
    for (int i = 0; i < 3; ++i) sizes_.push_back(apply(pick(sizes_), pick(sizes_)));
    for (int64_t left = between(0, 3); left > 0; --left) add_counter(concat("i", left));
  }

  void run() {
    for (int step = 0; step < 30 && !testing::Test::HasFailure(); ++step) {
      Sample a = pick(pool_);
      Sample made = between(0, 2) == 0 ? reshaped(a) : apply(a, pick_operand());
      check_values(made);
      check_proofs(made, pick_operand());
      check_substitution(made);
      check_stride(made);
      bool small = std::ranges::all_of(made.values, [](int64_t v) { return std::abs(v) < 3000; });
      if (small && to_string(made.expr).size() < 200) pool_.push_back(made);
    }
  }

 private:
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % (high - low + 1));
  }
  Sample pick(const std::vector<Sample>& from) { return from[random_() % from.size()]; }
  Sample pick_operand() { return pick(between(0, 1) == 0 ? sizes_ : pool_); }

  static Sample constant(int64_t value) {
    Sample sample{.expr = value};
    sample.values.fill(value);
    return sample;
  }

  Sample add_symbol(const std::string& name, Bounds bounds) {
    Sample symbol{.expr = Expr::symbol(name, bounds)};
    for (int64_t& value : symbol.values) {
      value = between(std::max<int64_t>(bounds.low, -9), std::min<int64_t>(bounds.high, 5));
    }
    symbols_.push_back(symbol);
    pool_.push_back(symbol);
    return symbol;
  }

  void add_counter(const std::string& name) {
    Sample extent = between(0, 1) == 0 ? pick(sizes_) : times(pick(sizes_), pick(sizes_));
    if (extent.expr.bounds().high < 2) extent = constant(4);
    Sample counter{.expr = Expr::counter(name, extent.expr)};
    for (size_t point = 0; point < point_count; ++point) {
      int64_t last = extent.values[point] - 1;
      if (last >= 0) counter.values[point] = std::clamp<int64_t>(between(-2, last + 2), 0, last);
    }
    symbols_.push_back(counter);
    extents_.push_back(extent);
    sizes_.push_back(extent);
    pool_.insert(pool_.end(), 2, counter);
    pool_.push_back(plus(times(pick(pool_), extent), counter));
  }

  // Where a counter has no value, nothing is promised about what was made from it.
  bool is_valid(size_t point) const {
    return std::ranges::all_of(extents_,
                               [&](const Sample& size) { return size.values[point] > 0; });
  }

  static Sample zip(Expr expr, const Sample& a, const Sample& b,
                    absl::FunctionRef<int64_t(int64_t, int64_t)> plain) {
    Sample result{.expr = std::move(expr)};
    std::ranges::transform(a.values, b.values, result.values.begin(), plain);
    return result;
  }
  static Sample plus(const Sample& a, const Sample& b) {
    return zip(a.expr + b.expr, a, b, std::plus());
  }
  static Sample times(const Sample& a, const Sample& b) {
    return zip(a.expr * b.expr, a, b, std::multiplies());
  }
  static Sample quotient(const Sample& a, const Sample& b) {
    return zip(floor_div(a.expr, b.expr), a, b, plain_div);
  }
  static Sample remainder(const Sample& a, const Sample& b) {
    return zip(mod(a.expr, b.expr), a, b, plain_mod);
  }

  Sample apply(const Sample& a, const Sample& b) {
    const Expr& x = a.expr;
    const Expr& y = b.expr;
    switch (between(0, 13)) {
      case 0:
      case 1:
        return plus(a, b);
      case 2:
      case 3:
        return times(a, b);
      case 4:
      case 5:
        return quotient(a, b);
      case 6:
      case 7:
        return remainder(a, b);
      case 8:
        return zip(x - y, a, b, std::minus());
      case 9:
        return zip(min(x, y), a, b, [](int64_t u, int64_t v) { return std::min(u, v); });
      case 10:
        return zip(max(x, y), a, b, [](int64_t u, int64_t v) { return std::max(u, v); });
      case 11:
        return zip(ceil_div(x, y), a, b, [](int64_t u, int64_t v) { return -plain_div(-u, v); });
      case 12:
        return zip(is_equal(x, y), a, b, std::equal_to());
      default:
        return zip(select(is_less(x, y), x, -y), a, b,
                   [](int64_t u, int64_t v) { return u < v ? u : -v; });
    }
  }

  // Takes an index apart, and joins some of its digits.
  Sample reshaped(const Sample& flat) {
    Sample a = pick(sizes_);
    Sample b = pick(sizes_);
    Sample middle = between(0, 1) == 0 ? remainder(quotient(flat, b), a)
                                       : quotient(remainder(flat, times(a, b)), b);
    if (between(0, 1) == 0) middle = plus(middle, times(quotient(flat, times(a, b)), a));
    return plus(times(middle, between(0, 5) == 0 ? a : b), remainder(flat, b));
  }

  int64_t value_at(const Expr& expr, size_t point) const {
    return evaluate(expr, [&](const Expr& symbol) {
      return std::ranges::find(symbols_, symbol, &Sample::expr)->values[point];
    });
  }

  void check_values(const Sample& made) const {
    for (size_t point = 0; point < point_count; ++point) {
      if (!is_valid(point)) continue;
      ASSERT_EQ(value_at(made.expr, point), made.values[point]) << to_string(made.expr);
      ASSERT_GE(made.values[point], made.expr.bounds().low) << to_string(made.expr);
      ASSERT_LE(made.values[point], made.expr.bounds().high) << to_string(made.expr);
    }
  }

  void check_proofs(const Sample& a, const Sample& b) const {
    bool at_most = provably_less_equal(a.expr, b.expr);
    bool at_least = provably_less_equal(b.expr, a.expr);
    bool different = provably_different(a.expr, b.expr);
    for (size_t point = 0; point < point_count; ++point) {
      int64_t gap = b.values[point] - a.values[point];
      bool refuted = (at_most && gap < 0) || (at_least && gap > 0) || (different && gap == 0);
      ASSERT_FALSE(is_valid(point) && refuted) << to_string(a.expr) << " and " << to_string(b.expr);
    }
  }

  // x is unbounded, and no extent depends on it, so anything can take its place.
  void check_substitution(const Sample& made) {
    const Expr& x = symbols_.front().expr;
    Sample replacement = pick(sizes_);
    Expr replaced = substitute(made.expr, {{x, replacement.expr}});
    for (size_t point = 0; point < point_count; ++point) {
      if (!is_valid(point)) continue;
      int64_t original = std::exchange(symbols_.front().values[point], replacement.values[point]);
      int64_t expected = value_at(made.expr, point);
      symbols_.front().values[point] = original;
      ASSERT_EQ(value_at(replaced, point), expected) << to_string(made.expr);
    }
  }

  void check_stride(const Sample& made) {
    Sample& symbol = symbols_[random_() % symbols_.size()];
    std::optional<Expr> stride = stride_along(made.expr, symbol.expr);
    if (!stride) return;
    ASSERT_FALSE(depends_on(*stride, symbol.expr));
    for (size_t point = 0; point < point_count; ++point) {
      if (!is_valid(point)) continue;
      ++symbol.values[point];
      int64_t next = value_at(made.expr, point);
      --symbol.values[point];
      ASSERT_EQ(next - made.values[point], value_at(*stride, point)) << to_string(made.expr);
    }
  }

  std::mt19937_64 random_;
  std::vector<Sample> symbols_;
  std::vector<Sample> sizes_;
  std::vector<Sample> pool_;
  std::vector<Sample> extents_;
};

TEST(RandomExpressions, AgreeWithPlainArithmetic) {
  for (uint64_t seed : seeds(1500)) {
    SCOPED_TRACE(concat("TENSMITH_SEED=", seed));
    Trial(seed).run();
    if (HasFailure()) break;
  }
}

}  // namespace
}  // namespace tensmith
