#include "codegen/cpu/products/words.h"

#include "codegen/cpu/bodies/shuffles.h"
#include "codegen/cpu/products/plan.h"

namespace tensmith::cpu {

Stage in_words(Stage stage, const Target& target) {
  const std::optional<Dot> dot = dot_of(stage, target);
  if (!dot) return stage;
  const Expr step = stage.serial.back();
  const Expr words = floor_div(extent_of(step), steps_of(*dot));
  const Expr word = Expr::counter("word", words);
  substitute_in(stage, {{step, word * steps_of(*dot)}});
  stage.serial.back() = word;
  if (word.is_constant()) stage.serial.pop_back();
  return stage;
}

Val load_words(Frame& frame, Dot dot, Place place, int64_t count) {
  Builder& b = frame.b;
  if (place.dtype == DType::bf16) place.dtype = DType::i16;
  place.lanes = count * steps_of(dot);
  place.index = place.index + frame.indices.lane(place.lanes);
  Val elements = load(frame, place);
  if (bit_width(place.dtype) * steps_of(dot) < 32) {
    elements = cast<mlir::arith::ExtSIOp>(elements, b.ops().getI16Type());
  }
  return with_lane_bits(elements, 32);
}

Val load_word(Frame& frame, Dot dot, const Place& place) {
  return frame.b.make<mlir::vector::ExtractOp>(load_words(frame, dot, place, 1).value, int64_t{0});
}

}  // namespace tensmith::cpu
