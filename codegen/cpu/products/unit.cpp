#include "codegen/cpu/products/unit.h"

#include <mlir/Dialect/LLVMIR/LLVMDialect.h>

#include <algorithm>

#include "codegen/cpu/products/words.h"
#include "ir/lists.h"

namespace tensmith::cpu {
namespace {

// The registers: four of sums, then two of terms and two of factors.
constexpr int64_t kFirstTermRegister = 4;
constexpr int64_t kFirstFactorRegister = 6;
constexpr int64_t kUnitRegisters = 8;
constexpr int64_t kWordBytes = 4;

// The operand of ldtilecfg: the palette, each register's bytes in a row, and each one's rows.
std::vector<int8_t> unit_configuration() {
  std::vector<int8_t> bytes(64);
  bytes[0] = 1;
  for (int64_t number = 0; number < kUnitRegisters; ++number) {
    bytes[16 + (2 * number)] = kUnitSide * kWordBytes;
    bytes[48 + number] = kUnitSide;
  }
  return bytes;
}

// An odd number of cache lines spreads the rows over the cache's sets.
int64_t copied_row_words(int64_t words) {
  return (ceil_div(words, kUnitSide).constant() | 1) * kUnitSide;
}

}  // namespace

MatrixUnit::MatrixUnit(Frame& frame, const Stage& stage, const ProductPlan& plan)
    : frame_(frame),
      stage_(stage),
      plan_(plan),
      depth_(extents_of(stage.serial)),
      words_(product(depth_).constant()),
      row_stride_(copied_row_words(words_)),
      rows_(frame.add_scratch(DType::i32, plan.block_tiles * kUnitTile * row_stride_)),
      last_words_(frame.add_scratch(DType::i32, kUnitSide * kUnitTile)) {
  Builder& b = frame.b;
  const std::vector<int8_t> bytes = unit_configuration();
  const auto type = mlir::VectorType::get({std::ssize(bytes)}, b.ops().getI8Type());
  const Val memory = frame.pointer_to(frame.add_scratch(DType::u8, std::ssize(bytes)));
  b.store(memory, b.constant(mlir::DenseIntElementsAttr::get(type, bytes)));
  instruction("ldtilecfg", {}, {memory});
}

// A thread that keeps the registers makes each context switch save them.
void MatrixUnit::release() { instruction("tilerelease", {}); }

void MatrixUnit::instruction(const std::string& name, const Ints& registers, const Vals& operands) {
  Builder& b = frame_.b;
  llvm::SmallVector<mlir::Value> values;
  for (const int64_t number : registers) {
    values.push_back(b.integer(number, b.ops().getI8Type()).value);
  }
  for (const Val& operand : operands) values.push_back(operand.value);
  b.emit<mlir::LLVM::CallIntrinsicOp>(b.ops().getStringAttr("llvm.x86." + name), values);
}

Val MatrixUnit::word_address(int buffer, const Expr& index) {
  return address_of(frame_, buffer, DType::i32, index);
}

Val MatrixUnit::word_address(const Place& panel, const Expr& index) {
  return address_of(frame_, panel.buffer, panel.dtype, panel.index + index * steps_of(*plan_.dot));
}

void MatrixUnit::take_rows(const ProductBlock& block) {
  Indices& indices = frame_.indices;
  const Expr first = block.tiles.begin * kUnitTile;
  indices.loop(min(plan_.block_tiles * kUnitTile, plan_.rows - first), [&](const Expr& row) {
    if (words_ % kUnitSide != 0) {
      frame_.b.store(word_address(rows_, row * row_stride_ + words_ - words_ % kUnitSide),
                     splat(frame_.b.integer(0, frame_.b.ops().getI32Type()), kUnitSide));
    }
    const Point point = plan_.at_row(block.batch, indices.counter_for(first + row, plan_.rows));
    indices.loop_nest(std::span(depth_).first(depth_.size() - 1),
                      [&](const Exprs& outer) { copy_line(point, row * row_stride_, outer); });
  });
}

// The part of a row along the last dimension of the depth.
void MatrixUnit::copy_line(const Point& point, const Expr& start, const Exprs& outer) {
  const int64_t extent = depth_.back().constant();
  const auto copy = [&](const Expr& step, int64_t count) {
    const Exprs position = joined(outer, {step});
    const Place place = place_of(stage_.term[0], point.with(stage_.serial, position));
    frame_.b.store(word_address(rows_, start + flatten(position, depth_)),
                   load_words(frame_, *plan_.dot, place, count));
  };
  const Op& load = stage_.term[0];
  const Expr& last = stage_.serial.back();
  const bool is_run =
      stride_along(load.index, last) == Expr(steps_of(*plan_.dot)) &&
      std::ranges::none_of(load.guard, [&](const Expr& term) { return depends_on(term, last); });
  const int64_t count = is_run ? std::min(kUnitSide, extent) : 1;
  frame_.indices.loop(extent / count, [&](const Expr& part) { copy(part * count, count); });
  if (extent % count != 0) copy(extent - count, count);
}

void MatrixUnit::take_panel(const Place& panel) {
  Builder& b = frame_.b;
  const int64_t rest = words_ % kUnitSide;
  if (rest == 0) return;
  const mlir::Type word = b.ops().getI32Type();
  frame_.indices.loop(rest, [&](const Expr& row) {
    const Val from = word_address(panel, (words_ - rest + row) * kUnitTile);
    b.store(word_address(last_words_, row * kUnitTile), b.load(from, {word, kUnitTile}));
  });
  frame_.indices.loop(kUnitSide - rest, [&](const Expr& row) {
    b.store(word_address(last_words_, (rest + row) * kUnitTile),
            splat(b.integer(0, word), kUnitTile));
  });
}

void MatrixUnit::multiply(const Expr& tile, const Expr& rows, const Place& panel,
                          const Place& sums) {
  const auto half = [&] { multiply_halves(1, tile, panel, sums); };
  const auto whole = [&] { multiply_halves(2, tile, panel, sums); };
  if (provably_less_equal(kUnitSide, mod(plan_.rows - 1, kUnitTile))) return whole();
  const Val is_short = frame_.indices.holds({kUnitSide - rows});
  is_short ? frame_.b.branch(is_short, half, whole) : half();
}

// Panels follow one another in memory, and the block's tiles share the fetching of the next.
void MatrixUnit::prefetch_next_panel(const Expr& tile, const Expr& step, const Place& panel) {
  const int64_t steps = ceil_div(words_, kUnitSide).constant();
  const Expr lines = ceil_div(kUnitTile, min(plan_.block_tiles, max(plan_.tiles, 1)));
  const Expr first = words_ * kUnitTile + (tile * steps + step) * lines * kUnitSide;
  const auto fetch = [&](const Expr& line) {
    frame_.b.prefetch(word_address(panel, first + line * kUnitSide));
  };
  if (!lines.is_constant()) return frame_.indices.loop(lines, fetch);
  for (int64_t line = 0; line < lines.constant(); ++line) fetch(line);
}

void MatrixUnit::multiply_halves(int64_t halves, const Expr& tile, const Place& panel,
                                 const Place& sums) {
  Builder& b = frame_.b;
  const Val panel_stride = b.integer(kUnitTile * kWordBytes);
  const std::string product = plan_.dot == Dot::bf16_pairs ? "tdpbf16ps" : "tdpbusd";
  const auto take_step = [&](const Expr& step, absl::FunctionRef<Val(int64_t)> factors) {
    for (int64_t half = 0; half < halves; ++half) {
      const Expr row = tile * kUnitTile + half * kUnitSide;
      instruction("tileloadd64", {kFirstTermRegister + half},
                  {word_address(rows_, row * row_stride_ + step * kUnitSide),
                   b.integer(row_stride_ * kWordBytes)});
      for (const int64_t side : {0, 1}) {
        if (half == 0) {
          instruction("tileloadd64", {kFirstFactorRegister + side},
                      {factors(side * kUnitSide), panel_stride});
        }
        instruction(product,
                    {(2 * half) + side, kFirstTermRegister + half, kFirstFactorRegister + side});
      }
    }
    prefetch_next_panel(tile, step, panel);
  };
  for (int64_t number = 0; number < 2 * halves; ++number) instruction("tilezero", {number});
  frame_.indices.loop(words_ / kUnitSide, [&](const Expr& step) {
    take_step(step, [&](int64_t column) {
      return word_address(panel, step * kUnitSide * kUnitTile + column);
    });
  });
  if (words_ % kUnitSide != 0) {
    take_step(words_ / kUnitSide,
              [&](int64_t column) { return word_address(last_words_, column); });
  }
  for (int64_t number = 0; number < 2 * halves; ++number) {
    const int64_t corner = (number / 2 * kUnitTile + number % 2) * kUnitSide;
    instruction("tilestored64", {number},
                {word_address(sums.buffer, sums.index + corner), panel_stride});
  }
}

}  // namespace tensmith::cpu
