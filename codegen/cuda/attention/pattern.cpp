#include "codegen/cuda/attention/pattern.h"

#include <algorithm>
#include <limits>

#include "ir/counters.h"
#include "ir/kernel_body.h"

namespace tensmith::cuda {
namespace {

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

Body renamed(const Body& body, const Substitution& names) {
  Stage stage{.epilogue = body};
  substitute_in(stage, names);
  return stage.epilogue;
}

// The part that a value plays.
enum class Role : uint8_t {
  other,       // none: nothing that is needed may use it
  fixed,       // does not depend on the first product
  raw,         // a pointwise function of it, such as the score
  peak,        // the highest score of the row
  is_hidden,   // whether that is minus infinity
  safe_peak,   // 0 if so
  shifted,     // the score, less a peak
  power,       // exp of that
  total,       // their sum
  safe_total,  // 1 in a hidden row
  inverse,     // of a total
  softmax,
  is_nan,  // of the softmax
  linear,  // in the softmax
};

// Inlines the stages into one body, in which equal operations are one.
class Matcher {
 public:
  Matcher(const Kernel& kernel, AttentionPattern& found) : kernel_(kernel), found_(found) {}

  bool match(const Stage& first, const Stage& last) {
    sum_ = append({.kind = Op::Kind::accumulator}, Role::raw);
    if (!inline_body(first.epilogue, first.parallel, sum_)) return false;
    for (const Stage& stage : std::span(kernel_.stages).subspan(1, kernel_.stages.size() - 2)) {
      if (!inline_stage(stage)) return false;
    }
    std::optional<int> weight = inline_body(last.term, last.serial, -1);
    if (!weight || !is_weight(*weight) || softmax_ < 0) return false;
    if (compute_type(ops_[score_].dtype) != DType::f32) return false;
    if (is(*weight, Prim::convert)) weight = ops_[*weight].operands[0];  // packing rounds it
    found_.score = slice(score_, sum_, true);
    found_.weight = slice(*weight, softmax_, false);
    found_.zero_if_hidden = found_.zero_if_nan || (has_safe_peak_ && has_safe_total_);
    if (!has_lookup(ops_)) note_masks(score_);
    return true;
  }

 private:
  struct Local {
    int value = 0;
    Expr index;
  };

  bool is(int at, Prim prim) const { return computes(ops_[at], prim); }
  bool is_number(int at, double value) const { return is_float_constant(ops_[at], value); }
  bool is_weight(int at) const { return roles_[at] == Role::softmax || roles_[at] == Role::linear; }

  int append(const Op& op, Role role) {
    ops_.push_back(op);
    roles_.push_back(role);
    return static_cast<int>(ops_.size()) - 1;
  }

  bool inline_stage(const Stage& stage) {
    if (stage.kind == Stage::Kind::map) {
      return inline_body(stage.epilogue, stage.parallel, -1).has_value();
    }
    if (stage.kind != Stage::Kind::reduce || !stage.parallel.empty() || stage.serial.empty()) {
      return false;
    }
    const std::optional<int> term = inline_body(stage.term, stage.serial, -1);
    if (!term) return false;
    Role role = Role::total;
    if (stage.combiner == Prim::maximum && roles_[*term] == Role::raw && score_ < 0) {
      score_ = *term;
      role = Role::peak;
    } else if (stage.combiner != Prim::add || roles_[*term] != Role::power) {
      return false;
    }
    const int fold = append({.kind = Op::Kind::accumulator}, role);
    return inline_body(stage.epilogue, {}, fold).has_value();
  }

  // `over` counts the keys, or is empty. Gives the position of the last value.
  std::optional<int> inline_body(const Body& body, const Exprs& over, int accumulator) {
    if (!over.empty() && count_of(over) != extent_of(found_.key)) return std::nullopt;
    std::vector<int> at;
    for (Op& op : renamed(body, point_at(over, found_.key))) {
      for (int& operand : op.operands) operand = at[operand];
      const std::optional<int> position = inline_op(op, accumulator);
      if (!position) return std::nullopt;
      at.push_back(*position);
    }
    return at.back();
  }

  std::optional<int> inline_op(const Op& op, int accumulator) {
    if (op.kind == Op::Kind::accumulator) {
      if (accumulator == sum_) ops_[sum_].dtype = op.dtype;
      return accumulator;
    }
    const bool is_local = is_access(op) && kernel_.buffers[op.buffer].local_size;
    if (op.kind == Op::Kind::store) {
      if (!is_local || !op.guard.empty() || (op.index != found_.key && op.index != 0)) {
        return std::nullopt;
      }
      locals_[op.buffer] = {op.operands[0], op.index};
      return op.operands[0];
    }
    if (is_local) {
      const auto local = locals_.find(op.buffer);
      if (local == locals_.end() || local->second.index != op.index || !op.guard.empty()) {
        return std::nullopt;
      }
      return local->second.value;
    }
    // Each stage names the counters of its lookups anew.
    if (op.kind == Op::Kind::lookup && (accumulator != sum_ || !is_fixed(op))) return std::nullopt;
    if (const auto known = std::ranges::find(ops_, op); known != ops_.end()) {
      return static_cast<int>(known - ops_.begin());
    }
    return append(op, role_of(op));
  }

  bool is_fixed(const Op& op) const {
    return std::ranges::all_of(op.operands, [&](int at) { return roles_[at] == Role::fixed; });
  }

  int without_widening(int at) const {
    const bool widens = is(at, Prim::convert) && ops_[at].dtype == DType::f32 &&
                        compute_type(ops_[ops_[at].operands[0]].dtype) == DType::f32;
    return widens ? ops_[at].operands[0] : at;
  }

  Role role_of(const Op& op) {
    if (is_fixed(op)) return Role::fixed;
    const auto is_early = [&](int at) {
      return roles_[at] == Role::fixed || roles_[at] == Role::raw;
    };
    if (std::ranges::all_of(op.operands, is_early)) return Role::raw;
    if (op.kind != Op::Kind::compute) return Role::other;
    const Role role = op.prim == Prim::where ? role_of_choice(op) : role_of_arithmetic(op);
    if (role != Role::softmax) return role;
    if (softmax_ >= 0) return Role::other;
    softmax_ = static_cast<int>(ops_.size());
    return role;
  }

  Role role_of_choice(const Op& op) {
    const Role condition = roles_[op.operands[0]];
    const int then = op.operands[1];
    const int otherwise = op.operands[2];
    if (condition == Role::is_hidden) {
      if (is_number(then, 0) && roles_[otherwise] == Role::peak) return Role::safe_peak;
      if (is_number(then, 1) && roles_[otherwise] == Role::total) return Role::safe_total;
    }
    if (condition == Role::is_nan && is_number(then, 0) && is_weight(otherwise)) {
      found_.zero_if_nan = true;
      return Role::linear;
    }
    const bool drops = (is_number(then, 0) && is_weight(otherwise)) ||
                       (is_weight(then) && is_number(otherwise, 0));
    return condition == Role::fixed && drops ? Role::linear : Role::other;
  }

  Role role_of_arithmetic(const Op& op) {
    int a = op.operands[0];
    int b = op.operands.back();
    if (has_trait(op.prim, trait::commutative) && roles_[a] > roles_[b]) std::swap(a, b);
    const auto are = [&](Role first, Role second) {
      return roles_[a] == first && roles_[b] == second;
    };
    const bool by_total = roles_[b] == Role::total || roles_[b] == Role::safe_total;
    switch (op.prim) {
      case Prim::convert:
        if (compute_type(op.dtype) != DType::f32) return Role::other;
        if (roles_[a] == Role::peak && op.dtype == DType::f32) return Role::peak;
        return is_weight(a) ? Role::linear : Role::other;
      case Prim::eq:
        return is_number(a, kMinusInfinity) && roles_[b] == Role::peak ? Role::is_hidden
                                                                       : Role::other;
      case Prim::ne:
        return a == b && is_converted_softmax(a) ? Role::is_nan : Role::other;
      case Prim::sub:
        if (!are(Role::raw, Role::peak) && !are(Role::raw, Role::safe_peak)) return Role::other;
        has_safe_peak_ = roles_[b] == Role::safe_peak;
        return without_widening(a) == without_widening(score_) ? only_one(Role::shifted)
                                                               : Role::other;
      case Prim::exp:
        return roles_[a] == Role::shifted ? Role::power : Role::other;
      case Prim::div:
        if (!by_total) return is_weight(a) && roles_[b] == Role::fixed ? Role::linear : Role::other;
        has_safe_total_ = roles_[b] == Role::safe_total;
        if (is_number(a, 1)) return only_one(Role::inverse);
        return roles_[a] == Role::power ? Role::softmax : Role::other;
      case Prim::mul:
        if (are(Role::power, Role::inverse)) return Role::softmax;
        return roles_[a] == Role::fixed && is_weight(b) ? Role::linear : Role::other;
      default:
        return Role::other;
    }
  }

  Role only_one(Role role) const {
    return std::ranges::count(roles_, role) == 0 ? role : Role::other;
  }

  bool is_converted_softmax(int at) const {
    return at == softmax_ || (is(at, Prim::convert) && is_converted_softmax(ops_[at].operands[0]));
  }

  // The operations that `result` needs, with the one at `source` as the accumulator.
  Body slice(int result, int source, bool with_lookups) const {
    Body body = ops_;
    body[source] = {.kind = Op::Kind::accumulator, .dtype = ops_[source].dtype};
    std::vector<int> roots = {result};
    for (int at = 0; with_lookups && at < std::ssize(ops_); ++at) {
      if (ops_[at].kind == Op::Kind::lookup) roots.push_back(at);
    }
    return needed_for(body, roots);
  }

  // Notes conditions on the indices without which the value is minus infinity.
  void note_masks(int at) {
    const Op& op = ops_[at];
    if (!is_float(op.dtype)) return;
    if (is(at, Prim::convert) || is(at, Prim::add)) {
      for (const int operand : op.operands) note_masks(operand);
    } else if (const std::optional<ScoreMask> mask = score_mask_at(ops_, at)) {
      note_condition(mask->condition, mask->shows_if);
      note_masks(mask->score);
    }
  }

  void note_condition(int at, bool holds) {
    const std::vector<int>& operands = ops_[at].operands;
    if (is(at, Prim::bitwise_not)) return note_condition(operands[0], !holds);
    if (is(at, holds ? Prim::bitwise_and : Prim::bitwise_or)) {
      for (const int operand : operands) note_condition(operand, holds);
    } else if (is(at, Prim::le) || is(at, Prim::lt)) {
      const std::optional<Expr> low = formula_of(operands[0]);
      const std::optional<Expr> high = formula_of(operands[1]);
      if (!low || !high) return;
      const Expr slack = *high - *low - (is(at, Prim::lt) ? 1 : 0);
      found_.visible.push_back(holds ? slack : -1 - slack);
    }
  }

  std::optional<Expr> formula_of(int at) const {
    constexpr int64_t kFarFromWrapping = int64_t{1} << 40;
    const Op& op = ops_[at];
    if (op.dtype != DType::i64) return std::nullopt;
    if (op.kind == Op::Kind::index) return op.index;
    if (op.kind == Op::Kind::constant) {
      const int64_t value = std::get<int64_t>(op.value);
      if (value > -kFarFromWrapping && value < kFarFromWrapping) return value;
    }
    if (!is(at, Prim::add) && !is(at, Prim::sub)) return std::nullopt;
    const std::optional<Expr> a = formula_of(op.operands[0]);
    const std::optional<Expr> b = formula_of(op.operands[1]);
    if (!a || !b) return std::nullopt;
    return is(at, Prim::add) ? *a + *b : *a - *b;
  }

  const Kernel& kernel_;
  AttentionPattern& found_;
  Body ops_;
  std::vector<Role> roles_;
  absl::flat_hash_map<int, Local> locals_;  // by buffer
  int sum_ = -1;
  int score_ = -1;
  int softmax_ = -1;
  bool has_safe_peak_ = false;
  bool has_safe_total_ = false;
};

bool is_plain_product(const Stage& stage) {
  return stage.kind == Stage::Kind::product && stage.parallel.size() == 1 &&
         stage.serial.size() == 1;
}

}  // namespace

std::optional<AttentionPattern> find_attention(const Kernel& kernel) {
  const Stage& first = kernel.stages.front();
  const Stage& last = kernel.stages.back();
  if (kernel.outer.empty() || !is_plain_product(first) || !is_plain_product(last)) {
    return std::nullopt;
  }
  AttentionPattern found{.batch = {kernel.outer.begin(), kernel.outer.end() - 1},
                         .query = kernel.outer.back(),
                         .key = Expr::counter("key", extent_of(first.parallel[0])),
                         .depth = Expr::counter("depth", extent_of(first.serial[0])),
                         .feature = Expr::counter("feature", extent_of(last.parallel[0]))};
  const auto is_local = [&](const Op& op) {
    return is_access(op) && kernel.buffers[op.buffer].local_size;
  };
  if (uses_any(first.factor, {found.query}) || uses_any(last.factor, {found.query}) ||
      std::ranges::any_of(last.factor, is_local) || std::ranges::any_of(last.epilogue, is_local) ||
      !Matcher(kernel, found).match(first, last)) {
    return std::nullopt;
  }
  const Substitution of_first = {{first.parallel[0], found.key}, {first.serial[0], found.depth}};
  const Substitution of_last = {{last.parallel[0], found.feature}, {last.serial[0], found.key}};
  found.queries = renamed(first.term, of_first);
  found.keys = renamed(first.factor, of_first);
  found.values = renamed(last.factor, of_last);
  found.epilogue = renamed(last.epilogue, of_last);
  return found;
}

}  // namespace tensmith::cuda
