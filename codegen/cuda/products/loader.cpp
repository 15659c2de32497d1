#include "codegen/cuda/products/loader.h"

#include <absl/strings/str_join.h>

#include <algorithm>

#include "codegen/cuda/bodies/body.h"
#include "codegen/cuda/bodies/scalar.h"

namespace tensmith::cuda {
namespace {

// So many of a thread's loads into registers are under way at once.
constexpr int64_t kLoadsInFlight = 8;
constexpr int64_t kMostUnrolledOps = 64;

// The terms of a sum.
struct Parts {
  Expr steady, moving;
  int64_t constant = 0;
};

Parts parts_of(const Expr& sum, const Expr& step) {
  Parts parts;
  for (const Expr& term : terms_of(sum)) {
    if (term.is_constant()) {
      parts.constant += term.constant();
    } else {
      Expr& part = depends_on(term, step) ? parts.moving : parts.steady;
      part = part + term;
    }
  }
  return parts;
}

bool is_size(const Expr& expr) {
  return expr.bounds().low >= 0 && std::ranges::none_of(symbols_of(expr), [](const Expr& x) {
           return x.extent().has_value();
         });
}

}  // namespace

TileLoader::TileLoader(Writer& out, const ProductForm& form, const ProductOperand& operand,
                       const ProductTiling& tiling, Tile tile)
    : out_(out), form_(form), operand_(operand), tiling_(tiling), tile_(std::move(tile)) {
  if (!operand.is_copied) return;
  for (int64_t first = 0; first < runs(); first += tiling.threads()) {
    copies_.push_back(prepare_copy(position_of(mod(tile_.thread + first, runs()))));
  }
  const Position first = position_of(mod(tile_.thread, runs()));
  first_offset_ = out.fresh("to");
  out.line("const u32 ", first_offset_, " = pinned(", tile_.type, "::offset(",
           out.index(first.place), ", ", out.index(first.depth), "));");
}

// Neighbouring threads take neighbouring runs.
TileLoader::Position TileLoader::position_of(const Expr& run) const {
  const int64_t line = (operand_.along_depth ? tiling_.depth : tile_.places) / operand_.run;
  const Expr inner = mod(run, line) * operand_.run;
  const Expr outer = floor_div(run, line);
  return operand_.along_depth ? Position{outer, inner} : Position{inner, outer};
}

// The position, or that of the counter's last run if it lies beyond.
Expr TileLoader::within(const Expr& position, const Expr& counter, bool is_innermost) {
  const int64_t run = is_innermost ? operand_.run : 1;
  const Expr count = floor_div(extent_of(counter), run);
  const Expr number = floor_div(position, run);
  if (provably_less_equal(number, count - 1)) return position;
  return out_.let("nearest", count, out_.index(min(number, count - 1))) * run;
}

TileLoader::Copy TileLoader::prepare_copy(const Position& at) {
  const Op& load = operand_.body[0];
  const Expr depth = tile_.step * tiling_.depth + at.depth;
  const Expr place =
      within(tile_.number * tile_.places + at.place, operand_.place, !operand_.along_depth);
  const Substitution point = {{operand_.place, place}, {form_.depth, depth}};

  const auto [steady, moving, constant] = parts_of(substitute(load.index, point), tile_.step);
  std::string& pointer = pointers_[steady];
  if (pointer.empty()) {
    pointer = out_.fresh("from");
    out_.line("const auto* ", pointer, " = pinned(b", load.buffer, " + ", out_.index(steady), ");");
  }
  Copy copy{.pointer = pointer, .offset = moving, .constant_offset = constant};

  // The two ends of a range make one comparison without a sign.
  for (size_t i = 0; i < load.guard.size(); ++i) {
    Test test{hoisted(substitute(load.guard[i], point))};
    if (i + 1 < load.guard.size() && is_size(load.guard[i] + load.guard[i + 1] + 1)) {
      test.limit = load.guard[i] + load.guard[i + 1] + 1;
      ++i;
    }
    copy.tests.push_back(test);
  }
  if (mod(extent_of(form_.depth), tiling_.depth) != 0) {
    copy.tests.push_back({hoisted(extent_of(form_.depth) - 1 - depth)});
  }
  return copy;
}

// The same value, with the terms that ignore the step added up beforehand.
Expr TileLoader::hoisted(const Expr& expr) {
  const auto [steady, moving, constant] = parts_of(expr, tile_.step);
  if (steady == 0) return expr;
  const auto [known, is_new] = variables_.try_emplace(steady);
  if (is_new) {
    known->second = Expr::symbol(out_.fresh("steady"), steady.bounds());
    out_.bind(known->second, cast("pinned", out_.index(steady)));
  }
  return known->second + moving + constant;
}

std::string TileLoader::condition(const Test& test) const {
  const auto& [value, limit] = test;
  if (!limit) return out_.condition({value});
  const std::string_view narrow = "i32";
  const char* type = index_type(value) == narrow && index_type(*limit) == narrow ? "u32" : "u64";
  return concat(cast(type, out_.index(value)), " < ", cast(type, out_.index(*limit)));
}

void TileLoader::load(const std::string& slot, const std::string& is_due) {
  const int threads = tiling_.threads();
  const std::string has_run = runs() < threads ? concat("threadIdx.x < ", runs()) : "true";
  if (operand_.is_copied)
    return out_.block(concat("if (", has_run, ")"), [&] { copy(slot, is_due); });
  out_.block(concat("if (", has_run, " && ", is_due, ")"), [&] {
    const int64_t ops = std::ssize(operand_.body) * operand_.run;
    const int64_t turns = std::max<int64_t>(runs() / threads, 1);
    out_.line("#pragma unroll ", std::bit_floor<uint64_t>(std::clamp<int64_t>(
                                     kMostUnrolledOps / ops, 1, kLoadsInFlight)));
    out_.loop(turns, Writer::Unroll::freely,
              [&](const Expr& turn) { compute(slot, mod(turn * threads + tile_.thread, runs())); });
  });
}

void TileLoader::copy(const std::string& slot, const std::string& is_due) {
  for (int64_t i = 0; i < std::ssize(copies_); ++i) {
    const Copy& copy = copies_[i];
    const Position distance = position_of(i * tiling_.threads());
    std::string is_valid = is_due;
    for (const Test& test : copy.tests) is_valid += concat(" & (", condition(test), ")");
    out_.line("copy_async<", operand_.run * bytes_of(form_.tile_type), ">(", tile_.type, "::at(",
              slot, " + ", first_offset_, ", ", out_.index(distance.place), ", ",
              out_.index(distance.depth), "), ", copy.pointer, " + ", out_.index(copy.offset),
              " + ", out_.index(copy.constant_offset), ", ", is_valid, ");");
  }
}

void TileLoader::compute(const std::string& slot, const Expr& run) {
  const Position at = position_of(run);
  const Expr wanted = tile_.step * tiling_.depth + at.depth;
  const Expr depth = within(wanted, form_.depth, operand_.along_depth);
  const Expr place =
      within(tile_.number * tile_.places + at.place, operand_.place, !operand_.along_depth);
  const Points points =
      operand_.along_depth
          ? Points::run(form_.depth, depth, operand_.run, {{operand_.place, place}})
          : Points::run(operand_.place, place, operand_.run, {{form_.depth, depth}});
  const std::string type = storage_type(form_.tile_type);
  const std::string is_inside =
      depth == wanted ? "true" : out_.condition({extent_of(form_.depth) - 1 - wanted});
  Texts values = emit_body(out_, operand_.body, points);
  for (std::string& value : values) value = cast(type, concat(is_inside, " ? ", value, " : 0"));
  out_.line("store_pack<", operand_.run, ">(reinterpret_cast<", type, "*>(shared + ", slot, " + ",
            tile_.type, "::offset(", out_.index(at.place), ", ", out_.index(at.depth), ")), {{",
            absl::StrJoin(values, ", "), "}});");
}

}  // namespace tensmith::cuda
