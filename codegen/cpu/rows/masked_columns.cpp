#include "codegen/cpu/rows/masked_columns.h"

#include <algorithm>
#include <limits>

#include "codegen/cpu/bodies/conversions.h"
#include "codegen/cpu/bodies/elementwise.h"
#include "ir/kernel_body.h"
#include "ir/register_tile.h"

namespace tensmith::cpu {
namespace {

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();
// Shorter rows have too few panels to lose.
constexpr int64_t kMinVectors = 8;

// Appends to a product's epilogue the tests that show a score not to be masked.
class VisibilityTest {
 public:
  explicit VisibilityTest(Body epilogue) : body_(std::move(epilogue)) {
    for (const Op& op : body_) {
      from_sum_.push_back(op.kind == Op::Kind::accumulator ||
                          std::ranges::any_of(op.operands, [&](int at) { return from_sum_[at]; }));
    }
  }

  // Empty if nothing is ever masked.
  Body build() {
    std::optional<int> score = body_.back().operands[0];
    body_.pop_back();
    while (score) score = unmask(*score);
    return visible_ ? body_ : Body();
  }

 private:
  // Notes the mask that the operation applies, and gives the score before it.
  std::optional<int> unmask(int at) {
    const Op op = body_[at];  // a copy, since the body grows
    if (op.kind != Op::Kind::compute) return std::nullopt;
    const std::vector<int>& operands = op.operands;
    if (op.prim == Prim::convert && is_float(op.dtype)) return operands[0];
    if (const auto mask = score_mask_at(body_, at); mask && !from_sum_[mask->condition]) {
      require(mask->shows_if ? mask->condition : test(Prim::bitwise_not, {mask->condition}));
      return mask->score;
    }
    if (op.prim != Prim::add || !is_float(op.dtype) ||
        from_sum_[operands[0]] == from_sum_[operands[1]]) {
      return std::nullopt;
    }
    const int score = from_sum_[operands[0]] ? 0 : 1;
    const int lowest = append({.dtype = op.dtype, .value = kMinusInfinity});
    require(test(Prim::ne, {operands[1 - score], lowest}));
    return operands[score];
  }

  void require(int condition) {
    visible_ = test(Prim::bitwise_and, {visible_.value_or(condition), condition});
  }

  int test(Prim prim, std::vector<int> operands) {
    return append({.kind = Op::Kind::compute,
                   .dtype = DType::boolean,
                   .prim = prim,
                   .operands = std::move(operands)});
  }

  int append(const Op& op) {
    body_.push_back(op);
    return static_cast<int>(body_.size()) - 1;
  }

  Body body_;
  std::vector<bool> from_sum_;
  std::optional<int> visible_;
};

// What a value is in the masked columns of a row. Unless it `varies`, it is the same in all of
// them. The last two allow NaN as well.
enum class Masked : uint8_t { varies, same, minus_infinity, zero };

Masked masked_result(const Op& op, const std::vector<Masked>& operands) {
  if (std::ranges::count(operands, Masked::varies) != 0) return Masked::varies;
  const Masked first = operands[0];
  const Masked last = operands.back();
  if (!is_float(op.dtype)) return Masked::same;
  switch (op.prim) {
    case Prim::convert:
      return first;
    case Prim::sub:
      return first == Masked::minus_infinity ? first : Masked::same;
    case Prim::exp:
      return first == Masked::minus_infinity ? Masked::zero : Masked::same;
    case Prim::mul:
      return first == Masked::zero || last == Masked::zero ? Masked::zero : Masked::same;
    case Prim::div:
      return first == Masked::zero ? first : Masked::same;
    case Prim::where:
      return operands[1] == last ? last : Masked::same;
    default:
      return Masked::same;
  }
}

// Follows the masked columns through a kernel's stages.
class ColumnTracer {
 public:
  explicit ColumnTracer(Kernel& kernel) : kernel_(kernel) {}

  // The dimensions, with their stages, that run over the columns; none if any stage needs them all.
  std::vector<std::pair<Stage*, Expr*>> trace() {
    Stage& scores = kernel_.stages[0];
    length_ = extent_of(scores.parallel[0]);
    if (!stores_row(scores, Masked::minus_infinity)) return {};
    std::vector<std::pair<Stage*, Expr*>> dimensions = {{&scores, scores.parallel.data()}};
    for (Stage& stage : std::span(kernel_.stages).subspan(1)) {
      if (!reads_rows(stage.term) && !reads_rows(stage.epilogue)) continue;
      const bool maps = stage.kind == Stage::Kind::map;
      Exprs& over = maps ? stage.parallel : stage.serial;
      if (over.size() != 1 || extent_of(over[0]) != length_) return {};
      if (!(maps ? maps_row(stage) : folds_row(stage))) return {};
      dimensions.emplace_back(&stage, over.data());
    }
    return dimensions;
  }

 private:
  bool reads_rows(const Body& body) const {
    return std::ranges::any_of(
        body, [&](const Op& op) { return op.kind == Op::Kind::load && rows_.contains(op.buffer); });
  }

  bool stores_row(const Stage& stage, Masked value) {
    rows_[stage.epilogue.back().buffer] = value;
    return fills_local_row(stage, kernel_);
  }

  bool maps_row(const Stage& stage) {
    const std::optional<Masked> value = evaluate(stage.epilogue, stage.parallel[0]);
    return value && stores_row(stage, *value);
  }

  bool folds_row(const Stage& stage) const {
    if (stage.kind == Stage::Kind::ordered || reads_rows(stage.epilogue)) return false;
    const std::optional<Masked> term = evaluate(stage.term, stage.serial[0]);
    return (stage.combiner == Prim::add && term == Masked::zero) ||
           (stage.combiner == Prim::maximum && term == Masked::minus_infinity);
  }

  // Nothing if the body looks at other columns than the one at hand.
  std::optional<Masked> evaluate(const Body& body, const Expr& column) const {
    std::vector<Masked> values;
    for (const Op& op : body) {
      std::vector<Masked> operands;
      operands.reserve(op.operands.size());
      for (const int operand : op.operands) operands.push_back(values[operand]);
      const bool reads_row = op.kind == Op::Kind::load && rows_.contains(op.buffer);
      if (op.kind == Op::Kind::lookup || (reads_row && (op.index != column || !op.guard.empty()))) {
        return std::nullopt;
      }
      if (reads_row) {
        values.push_back(rows_.at(op.buffer));
      } else if (op.kind == Op::Kind::compute) {
        values.push_back(masked_result(op, operands));
      } else if (op.kind == Op::Kind::store) {
        values.push_back(operands[0]);
      } else if (!operands.empty() || uses_counter(op, column)) {
        values.push_back(Masked::varies);
      } else {
        values.push_back(is_float_constant(op, 0) ? Masked::zero : Masked::same);
      }
    }
    return values.back();
  }

  Kernel& kernel_;
  Expr length_;
  absl::flat_hash_map<int, Masked> rows_;  // the local buffers that hold an element for each column
};

}  // namespace

std::optional<MaskedColumns> MaskedColumns::cut_from(Kernel& kernel, const Target& target) {
  const Stage& scores = kernel.stages[0];
  if (scores.kind != Stage::Kind::product || scores.parallel.size() != 1) return std::nullopt;
  MaskedColumns cut;
  cut.column_ = scores.parallel[0];
  cut.lanes_ = vector_lanes(target, scores.term.back().dtype);
  const Expr length = extent_of(cut.column_);
  if (provably_less_equal(length, kMinVectors * cut.lanes_)) return std::nullopt;
  const std::vector<std::pair<Stage*, Expr*>> dimensions = ColumnTracer(kernel).trace();
  if (dimensions.empty()) return std::nullopt;
  cut.visible_ = VisibilityTest(scores.epilogue).build();
  if (cut.visible_.empty()) return std::nullopt;

  // Dropping whole units leaves a known partial vector, or none.
  if (length.is_constant()) cut.unit_ = 2 * cut.lanes_;
  const Expr rest = mod(length, cut.unit_);
  const int64_t fewest = rest == 0 && provably_less_equal(1, length) ? 1 : 0;
  cut.units_ =
      Expr::symbol("#columns", {.low = fewest, .high = floor_div(length, cut.unit_).bounds().high});
  for (const auto& [stage, dimension] : dimensions) {
    const Expr shorter = Expr::counter(dimension->name(), cut.units_ * cut.unit_ + rest);
    substitute_in(*stage, {{std::exchange(*dimension, shorter), shorter}});
  }
  return cut;
}

void MaskedColumns::bind_count(Frame& frame, const Point& block, const Expr& row_dimension,
                               const Expr& rows) const {
  Indices& indices = frame.indices;
  const Val none = frame.b.integer(0);
  const auto sum = std::ranges::find(visible_, Op::Kind::accumulator, &Op::kind);
  const Val unused = constant_of(frame.b, compute_type(sum->dtype), 0.0);
  // The end of the span if any row sees a column of it, and else 0.
  const auto probe = [&](const Span& span) {
    const Val blind = splat(constant_of(frame.b, DType::boolean, int64_t{0}), lanes_);
    const Val seen = indices.fold(rows, {blind}, [&](const Expr& row, const Vals& before) {
      const Point point = block.with(row_dimension, block.counters.at(row_dimension) + row)
                              .across(column_, 0, span, lanes_);
      return Vals{before[0] | emit_body(frame, visible_, point, unused).back()};
    })[0];
    return Vals{select(any_lane(seen & span.mask), indices.value_of(span.first + lanes_), none)};
  };
  const Expr length = extent_of(column_);
  const Expr vectors = floor_div(length, lanes_);
  const Vals in_tail = indices.fold_tail(length, lanes_, {none}, probe);
  const Val end = indices.fold(vectors, in_tail, [&](const Expr& back, const Vals& found) {
    const Span span = indices.span_at(indices.counter_for(vectors - 1 - back, vectors), lanes_);
    return frame.b.choose(found[0] == none, [&] { return probe(span); }, found);
  })[0];
  const Val units = (end + indices.value_of(unit_ - mod(length, unit_))) / end.bits(unit_);
  indices.bind(units_, apply(Prim::minimum, DType::i64,
                             {units, indices.value_of(floor_div(length, unit_))}));
}

}  // namespace tensmith::cpu
