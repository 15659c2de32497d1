// ONNX Runtime's operators on weights of a few bits each, which have a scale for each block.

#include <array>
#include <span>
#include <string>

#include "frontend/onnx/operands.h"
#include "frontend/onnx/operators/quantization.h"
#include "ir/error.h"
#include "ir/known_values.h"
#include "ops/narrow.h"
#include "ops/ops.h"
#include "ops/stored_codes.h"

namespace tensmith::onnx {
namespace {

using namespace ops;

// Weights stay packed only in blocks that are multiples of this.
constexpr int64_t kLeastPackedBlock = 16;

int64_t extent_attribute(Operation& op, const std::string& name, int64_t least) {
  const int64_t value = op.integer(name);
  if (value < least || value > INT32_MAX) fail(name, "=", value, " is out of range");
  return value;
}

int64_t code_bits(Operation& op) {
  const int64_t bits = op.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) fail("bits must be 2, 4 or 8, not ", bits);
  return bits;
}

// Exporters give these operands flat or in their full shape.
Value laid_out_as(Value x, const Shape& shape, std::string_view role) {
  require(x.graph(), is_equal(x.type().element_count(), product(shape)), [&] {
    return concat("expected ", role, " of shape ", to_string(shape), ", but got ",
                  to_string(x.type()));
  });
  return prims::reshape(x, shape);
}

// Each row along the last axis starts in a byte of its own.
Value unpack_rows(Value bytes, const Shape& shape, int64_t bits, std::string_view role) {
  if (bytes.dtype() != DType::u8) fail(role, " must be of u8, but got ", to_string(bytes.type()));
  const int64_t last = std::ssize(shape) - 1;
  const Value rows =
      laid_out_as(bytes, with_size(shape, last, ceil_div(shape[last], 8 / bits)), role);
  return prims::slice_axis(unpack_bits(rows, bits), last, 0, shape[last]);
}

// A constant, if all bytes repeat one field.
Value unpack_zero_points(Value bytes, const Shape& shape, int64_t bits) {
  const Value fields = unpack_rows(bytes, shape, bits, "zero points");
  const std::optional<Element> known = splat_value(plain_zero_points(bytes));
  const int64_t repeater = UINT8_MAX / ((1 << bits) - 1);
  if (!known || std::get<int64_t>(*known) % repeater != 0) return fields;
  return full_like(fields, std::get<int64_t>(*known) / repeater);
}

Value middle_code(Graph& graph, int64_t bits) {
  return full(graph, {}, 1 << (bits - 1), DType::u8);
}

Value lower_matmul_n_bits(Operation& op) {
  const Value x = float_input(op);
  const int64_t depth = extent_attribute(op, "K", 1);
  const int64_t columns = extent_attribute(op, "N", 1);
  const int64_t block = extent_attribute(op, "block_size", 1);
  const int64_t bits = code_bits(op);
  op.ignore("accuracy_level");  // it only permits less precision
  op.require_default("weight_prepacked", 0);

  const Shape blocks = {columns, ceil_div(depth, block)};
  const Value codes = prims::slice_axis(
      unpack_rows(op.input(1), {columns, blocks[1] * block}, bits, "weights"), 1, 0, depth);
  const OptionalValue groups = op.optional_input(4);
  const auto spread = [&](Value factor, std::string_view role) {
    factor = laid_out_as(factor, blocks, role);
    if (!groups) return per_block(factor, codes, 1, block, role);
    return take_axis(factor, 1, narrow(flatten(index_input(op, 4)), 0, 0, depth));
  };
  Scaling scaling = {spread(float_input(op, 2), "scales"), middle_code(op.graph(), bits)};
  if (const OptionalValue zero = op.optional_input(3)) {
    scaling.zero_point = spread(
        is_float(zero->dtype()) ? *zero : unpack_zero_points(*zero, blocks, bits), "zero points");
  }
  return linear(x, dequantize(codes, scaling, x.dtype(), bits), op.optional_input(5));
}
ONNX_EXTENSION(MatMulNBits, lower_matmul_n_bits);

// The numbers that the codes of bitsandbytes stand for: FP4, and the normal quantiles NF4.
constexpr std::array<std::array<double, 16>, 2> kCodeBooks = {{
    {0.0, 1.0 / 192, 2.0 / 3, 1.0, 1.0 / 3, 0.5, 1.0 / 6, 0.25,  //
     -0.0, -1.0 / 192, -2.0 / 3, -1.0, -1.0 / 3, -0.5, -1.0 / 6, -0.25},
    {-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635,
     -0.18477343022823334, -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725,
     0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941,
     0.7229568362236023, 1.0},
}};

// Not a gather, which cannot be prepared inside a subgraph.
Value look_up_code(Value codes, std::span<const double> book) {
  if (book.size() == 1) return full(codes.graph(), {}, book[0]);
  const size_t half = book.size() / 2;
  const Value lower = look_up_code(codes, book.first(half));
  const Value upper = look_up_code(codes, book.last(half));
  return where(eq(codes & half, 0), lower, upper);
}

Value lower_matmul_bnb4(Operation& op) {
  const Value x = float_input(op);
  const Shape shape = {extent_attribute(op, "N", 1), extent_attribute(op, "K", 1)};
  const int64_t block = extent_attribute(op, "block_size", 1);
  const int64_t book = op.integer("quant_type");
  if (book != 0 && book != 1) fail("quant_type must be 0 (FP4) or 1 (NF4), not ", book);
  op.ignore("training_mode");

  // Here the high half of a byte comes first.
  const Expr count = product(shape);
  const Value pairs = unpack_rows(op.input(1), {ceil_div(count, 2), 2}, 4, "weights");
  const Value codes = prims::slice_axis(flatten(flip(pairs, {1})), 0, 0, count);
  const Value scales = laid_out_as(float_input(op, 2), {ceil_div(count, block)}, "scales");
  const Value spread = broadcast_to(per_block(scales, codes, 0, block, "scales"), {count});
  const Value weight =
      dequantize(look_up_code(prims::reshape(codes, shape), kCodeBooks.at(book)),
                 {prims::reshape(spread, shape), full(op.graph(), {}, 0.0)}, x.dtype());
  return op.flag("transB", true) ? linear(x, weight) : matmul(x, weight);
}
ONNX_EXTENSION(MatMulBnb4, lower_matmul_bnb4);

// Rows with blocks along them are gathered from packed codes, which a MatMulNBits can share. Of any
// other table, only the gathered slices are dequantized, so that it stays small too.
Value lower_gather_block_quantized(Operation& op) {
  const Value table = op.input(0);
  const Value scales = float_input(op, 2);
  const bool is_packed = !is_narrow(table.dtype());
  const int64_t bits = code_bits(op);
  const int64_t axis = existing_axis(table, op.integer("gather_axis", 0));
  const int64_t blocked = existing_axis(table, op.integer("quantize_axis", 1));
  const int64_t block = op.integer("block_size", 128) == 0 ? kFar : op.integer("block_size", 128);
  if (block < 0) fail("block_size must not be negative, but is ", block);
  Shape shape = table.shape();
  if (is_packed) {
    if (table.dtype() != DType::u8) fail("cannot dequantize a table of ", to_string(table.type()));
    if (bits < 8 && axis == table.rank() - 1) fail("cannot gather along the packed axis");
    shape.back() = shape.back() * (8 / bits);
  }
  const Shape blocks = with_size(shape, blocked, ceil_div(shape[blocked], block));

  const Value wrapped = wrap_indices(flatten(index_input(op, 1)), shape[axis]);
  const Value exists = (wrapped >= 0) & (wrapped < shape[axis]);
  const Value indices = where(exists, wrapped, 0);
  const bool gathers_last = table.rank() == 2 && axis == 0 && blocked == 1 &&
                            is_stored_tensor(table) && block % kLeastPackedBlock == 0;
  const auto chosen = [&](Value x) { return gathers_last ? x : take_axis(x, axis, indices); };
  const Value codes = is_packed ? unpack_bits(chosen(table), bits) : chosen(table);
  const auto spread = [&](Value factor, std::string_view role) {
    factor = broadcast_to(factor, blocks);
    if (axis == blocked) return take_axis(factor, axis, trunc_divide(indices, block));
    return per_block(chosen(factor), codes, blocked, block, role);
  };
  Value zero = plain_zero_points(zero_point_input(op, 3, table.dtype()));
  if (op.optional_input(3)) {
    zero = spread(is_packed ? unpack_zero_points(zero, blocks, bits) : zero, "zero points");
  } else if (is_packed) {
    zero = middle_code(op.graph(), bits);
  }
  Value y =
      dequantize(codes, {spread(scales, "scales"), zero}, scales.dtype(), is_packed ? bits : 0);
  if (gathers_last) y = take_axis(y, axis, indices);
  return prims::reshape(where(along_axis(exists, axis, y.rank()), y, 0),
                        with_sizes(y, axis, axis + 1, op.input(1).shape()));
}
ONNX_EXTENSION(GatherBlockQuantized, lower_gather_block_quantized);

}  // namespace
}  // namespace tensmith::onnx
