#include "codegen/cuda/loops/scatter_parts.h"

#include <algorithm>
#include <utility>

#include "ir/counters.h"
#include "ir/kernel_body.h"
#include "ir/lists.h"

namespace tensmith::cuda {
namespace {

bool depends_on_any(const Expr& expr, const Exprs& counters) {
  return std::ranges::any_of(counters,
                             [&](const Expr& counter) { return depends_on(expr, counter); });
}

// One term of an index: a counter times a stride.
struct Digit {
  Expr counter, stride;
  Expr last;  // the counter's greatest value
  bool is_known;
};

// Peels off each digit whose stride is beyond the reach of all others. A digit whose counter is
// known cannot make up for another, so it is dropped when it stands in the way.
Exprs leading_counters(std::vector<Digit> digits) {
  Exprs found;
  while (true) {
    Expr reach = 0;
    for (const Digit& digit : digits) reach = reach + digit.stride * digit.last;
    auto next = std::ranges::find_if(digits, [&](const Digit& digit) {
      return provably_less_equal(reach - digit.stride * digit.last + 1, digit.stride);
    });
    if (next == digits.end()) next = std::ranges::find_if(digits, &Digit::is_known);
    if (next == digits.end()) return found;
    if (!next->is_known) found.push_back(next->counter);
    digits.erase(next);
  }
}

class Dissector {
 public:
  explicit Dissector(const Stage& stage) : body_(stage.epilogue), store_(body_.back()) {
    parts_.stage = stage;
    for (int at = 0; at < std::ssize(body_); ++at) {
      if (body_[at].kind != Op::Kind::lookup) continue;
      (depends_on(store_.index, body_[at].index) ? target_lookups_ : other_lookups_).push_back(at);
    }
  }

  std::optional<ScatterParts> run() {
    if (!split_update()) return std::nullopt;
    free_counters_of(store_.index);
    // Each lookup is an axis of the target, so updates that meet agree on it.
    for (const int lookup : target_lookups_) {
      if (const std::optional<Expr> index = varying_part(body_[lookup].operands[0])) {
        free_counters_of(*index);
      }
    }
    parts_.position = index_body(store_.index);
    choose_key();
    return std::move(parts_);
  }

 private:
  int last() const { return static_cast<int>(body_.size()) - 1; }

  Body index_body(const Expr& index) const {
    Body body = body_;
    body.back() = {.kind = Op::Kind::index, .dtype = DType::i64, .index = index};
    return needed_for(body, joined({last()}, target_lookups_));
  }

  Body with_accumulator_at(int at) const {
    Body body = body_;
    body[at] = {.kind = Op::Kind::accumulator, .dtype = store_.dtype};
    return body;
  }

  bool split_update() {
    const auto reaches_target = [&](const Op& op) {
      return op.kind == Op::Kind::store ||
             (op.kind == Op::Kind::load && op.buffer == store_.buffer);
    };
    const int stored = store_.operands[0];
    parts_.update = needed_for(body_, joined({stored}, other_lookups_));
    const Exprs counters = joined(counters_of(parts_.stage), looked_up());
    const auto varies = [&](const Expr& part) { return depends_on_any(part, counters); };
    if (std::ranges::any_of(store_.guard, varies)) return false;
    const auto accesses = std::ranges::count_if(body_, reaches_target);
    if (accesses == 1) return true;

    const Op& fold = body_[stored];
    const bool folds = fold.kind == Op::Kind::compute && !fold.contracts &&
                       (fold.prim == Prim::add || fold.prim == Prim::mul ||
                        fold.prim == Prim::maximum || fold.prim == Prim::minimum);
    if (accesses != 2 || !folds) return false;
    const int old = fold.operands[0];
    parts_.update = needed_for(body_, joined({fold.operands[1]}, other_lookups_));
    if (!reaches_target(body_[old]) || body_[old].index != store_.index ||
        std::ranges::any_of(parts_.update, reaches_target)) {
      return false;
    }
    parts_.combiner = fold.prim;
    parts_.load = needed_for(body_, {old});
    parts_.step = needed_for(with_accumulator_at(old), joined({stored}, other_lookups_));
    parts_.store = needed_for(with_accumulator_at(stored), {last()});
    return true;
  }

  Exprs looked_up() const {
    Exprs counters;
    for (const int lookup : target_lookups_) counters.push_back(body_[lookup].index);
    return counters;
  }

  std::optional<Expr> as_index(int at) const {
    const Op& op = body_[at];
    if (op.kind == Op::Kind::index) return op.index;
    if (op.kind != Op::Kind::constant) return std::nullopt;
    const int64_t value = std::get<int64_t>(op.value);
    return std::in_range<int32_t>(value) ? std::optional<Expr>(value) : std::nullopt;
  }

  // An i64 value, less something that is the same for all updates of a parallel point.
  std::optional<Expr> varying_part(int at) const {
    const Op& op = body_[at];
    if (!uses_any(needed_for(body_, {at}), parts_.stage.serial)) return 0;
    if (op.kind != Op::Kind::compute) return as_index(at);
    if (op.prim != Prim::add && op.prim != Prim::sub && op.prim != Prim::mul) return std::nullopt;
    const auto part_of = op.prim == Prim::mul ? &Dissector::as_index : &Dissector::varying_part;
    const std::optional<Expr> a = (this->*part_of)(op.operands[0]);
    const std::optional<Expr> b = (this->*part_of)(op.operands[1]);
    if (!a || !b) return std::nullopt;
    if (op.prim == Prim::mul) return *a * *b;
    return op.prim == Prim::add ? *a + *b : *a - *b;
  }

  // Updates that meet agree on the index. Serial counters that it determines become parallel.
  void free_counters_of(const Expr& index) {
    Stage& stage = parts_.stage;
    for (const int lookup : other_lookups_) {
      if (depends_on(index, body_[lookup].index)) return;
    }
    std::vector<Digit> digits;
    const auto add_digit = [&](const Expr& counter, const Expr& extent, bool is_known) {
      std::optional<Expr> stride = stride_along(index, counter);
      if (!stride || depends_on_any(*stride, stage.serial)) return false;
      if (provably_less_equal(*stride, 0)) stride = -*stride;
      if (!provably_less_equal(0, *stride)) return false;
      digits.push_back({counter, *stride, extent - 1, is_known});
      return true;
    };
    for (const Expr& counter : stage.parallel) add_digit(counter, extent_of(counter), true);
    for (const int lookup : target_lookups_)
      add_digit(body_[lookup].index, body_[lookup].limit, true);
    for (const Expr& counter : stage.serial) {
      if (!add_digit(counter, extent_of(counter), false)) return;
    }
    for (const Expr& counter : leading_counters(std::move(digits))) {
      std::erase(stage.serial, counter);
      stage.parallel.push_back(counter);
    }
  }

  // The looked-up indices, if they alone tell the updates apart. Otherwise it is the position,
  // without the counters that only shift it.
  void choose_key() {
    const Stage& stage = parts_.stage;
    Expr key = store_.index;
    if (depends_on_any(key, stage.serial)) {
      for (const Expr& counter : stage.parallel) {
        const std::optional<Expr> stride = stride_along(store_.index, counter);
        if (stride && !depends_on_any(*stride, joined(stage.serial, looked_up()))) {
          key = substitute(key, {{counter, 0}});
        }
      }
      if (key.bounds().high < Bounds().high) parts_.key_range = key.bounds().high + 1;
    } else {
      key = position_of(looked_up());
      parts_.key_range = count_of(looked_up());
    }
    parts_.key = index_body(key);
    for (const Expr& counter : stage.parallel) {
      if (uses_any(parts_.key, {counter})) parts_.key_counters.push_back(counter);
    }
  }

  const Body& body_;
  const Op& store_;
  std::vector<int> target_lookups_, other_lookups_;
  ScatterParts parts_;
};

}  // namespace

std::optional<ScatterParts> take_apart(const Stage& scatter) { return Dissector(scatter).run(); }

}  // namespace tensmith::cuda
