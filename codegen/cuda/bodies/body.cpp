#include "codegen/cuda/bodies/body.h"

#include <absl/strings/str_join.h>

#include <algorithm>

#include "codegen/cuda/bodies/scalar.h"
#include "codegen/cuda/kernel_plan.h"
#include "ir/kernel_body.h"

namespace tensmith::cuda {
namespace {

bool is_16_bit_float(DType dtype) { return compute_type(dtype) != dtype; }

class BodyEmitter {
 public:
  BodyEmitter(Writer& out, const Body& body, const Points& points)
      : out_(out), body_(body), points_(points), at_(points.at) {}

  std::vector<Texts> run() {
    for (const Op& op : body_) {
      values_.emplace_back(at_.size());
      if (is_access(op)) {
        access(op);
      } else if (op.kind == Op::Kind::lookup) {
        look_up(op);
      } else {
        for (size_t point = 0; point < at_.size(); ++point) define(op, point, value(op, point));
      }
    }
    return std::move(values_);
  }

 private:
  const std::string& operand(const Op& op, size_t position, size_t point) const {
    return values_[op.operands[position]][point];
  }

  // An operand in its storage type. A 16-bit float that is only moved keeps its bits.
  std::string stored(const Op& op, size_t position, size_t point) const {
    const std::string& name = operand(op, position, point);
    const DType dtype = body_[op.operands[position]].dtype;
    if (op.kind == Op::Kind::store && dtype != op.dtype) return cast(storage_type(op.dtype), name);
    return stored_name(body_[op.operands[position]], name);
  }

  // Rounds to the operation's type. Points with the same text share the variable.
  void define(const Op& op, size_t point, const std::string& text) {
    std::string& name = names_[{values_.size(), text}];
    if (name.empty()) {
      name = out_.fresh("v");
      if (is_16_bit_float(op.dtype)) {
        out_.line("const auto ", name, "_bits = ", cast(storage_type(op.dtype), text), ";");
        out_.line("const f32 ", name, " = f32(", name, "_bits);");
      } else {
        out_.line("const ", value_type(op.dtype), " ", name, " = ", text, ";");
      }
    }
    values_.back()[point] = name;
  }

  std::string computed(const Op& op, size_t point) const {
    Texts operands;
    for (size_t i = 0; i < op.operands.size(); ++i) {
      operands.push_back(op.prim == Prim::where ? stored(op, i, point) : operand(op, i, point));
    }
    const DType from = body_[op.operands.back()].dtype;
    if (op.contracts) {
      const Op& product = body_[op.operands[0]];
      return concat("fma(", operand(product, 0, point), ", ", operand(product, 1, point), ", ",
                    operands[1], ")");
    }
    if (op.prim == Prim::bitcast) {
      return cast(concat("bit_cast<", storage_type(op.dtype), ">"), stored(op, 0, point));
    }
    return op.prim == Prim::convert ? convert(from, compute_type(op.dtype), operands[0])
                                    : elementwise(op.prim, from, operands);
  }

  std::string value(const Op& op, size_t point) const {
    switch (op.kind) {
      case Op::Kind::constant:
        return literal(op.dtype, op.value);
      case Op::Kind::index:
        return out_.index(substitute(op.index, at_[point]));
      case Op::Kind::choose:
        return concat(out_.condition(guard_at(op, at_[point])), " ? ", stored(op, 0, point), " : ",
                      stored(op, 1, point));
      case Op::Kind::accumulator:
        return points_.accumulators.at(point);
      default:
        return computed(op, point);
    }
  }

  void look_up(const Op& op) {
    absl::flat_hash_map<std::string, Expr> found;
    for (size_t point = 0; point < at_.size(); ++point) {
      const std::string call =
          concat("lookup(", operand(op, 0, point), ", ", out_.index(op.limit), ", ",
                 out_.condition(guard_at(op, at_[point])), ", ", op.fault, ", fault)");
      const auto [known, is_new] = found.try_emplace(call);
      if (is_new) known->second = out_.let("x", extent_of(op.index), call);
      if (is_new && known->second.is_constant()) out_.line(call, ";");
      if (!op.index.is_constant()) at_[point][op.index] = known->second;
    }
  }

  // How many points, from `first` on, one access can serve.
  size_t pack_length(const Op& op, std::span<const Expr> indices, size_t first) const {
    const Exprs guard = guard_at(op, at_[first]);
    for (int64_t length = kPackBytes / bytes_of(op.dtype); length > 1; length /= 2) {
      if (first + length > indices.size() || !is_pack(indices.subspan(first, length))) continue;
      bool agree = true;
      for (int64_t i = 1; i < length; ++i) {
        agree = agree && guards_agree(guard, guard_at(op, at_[first + i]), length);
      }
      if (agree) return length;
    }
    return 1;
  }

  void access(const Op& op) {
    Exprs indices;
    for (const Substitution& point : at_) indices.push_back(substitute(op.index, point));
    for (size_t point = 0, length = 1; point < at_.size(); point += length) {
      const std::optional<std::string> variable =
          points_.variable_of ? points_.variable_of(op, point) : std::nullopt;
      length = variable ? 1 : pack_length(op, indices, point);
      const std::string guard = out_.condition(guard_at(op, at_[point]));
      const std::string buffer = concat("b", op.buffer);
      if (length > 1) {
        access_pack(op, point, length, concat(buffer, " + ", out_.index(indices[point])), guard);
        continue;
      }
      const std::string place =
          variable ? *variable : concat(buffer, "[", out_.index(indices[point]), "]");
      if (op.kind == Op::Kind::load) {
        const std::string zero = cast(variable ? value_type(op.dtype) : storage_type(op.dtype), "");
        define(op, point, guard == "true" ? place : concat(guard, " ? ", place, " : ", zero));
      } else {
        out_.line(only_if(guard), place, " = ",
                  variable ? operand(op, 0, point) : stored(op, 0, point), ";");
      }
    }
  }

  void access_pack(const Op& op, size_t first, size_t length, const std::string& address,
                   const std::string& guard) {
    const std::string type = storage_type(op.dtype);
    if (op.kind == Op::Kind::store) {
      Texts elements;
      for (size_t i = 0; i < length; ++i) elements.push_back(stored(op, 0, first + i));
      return out_.line(only_if(guard), "store_pack<", length, ">(", address, ", {{",
                       absl::StrJoin(elements, ", "), "}});");
    }
    std::string load = concat("load_pack<", length, ">(", address, ")");
    if (guard != "true") load = concat(guard, " ? ", load, " : Pack<", type, ", ", length, ">{}");
    std::string& pack = names_[{values_.size(), load}];
    if (pack.empty()) {
      pack = out_.fresh("pack");
      out_.line("const auto ", pack, " = ", load, ";");
    }
    const std::string name = pack;
    for (size_t i = 0; i < length; ++i) {
      define(op, first + i, concat(name, ".at[", i, "]"));
    }
  }

  static std::string only_if(const std::string& guard) {
    return guard == "true" ? "" : concat("if (", guard, ") ");
  }

  Writer& out_;
  const Body& body_;
  const Points& points_;
  std::vector<Substitution> at_;  // with the counters that lookups have given so far
  std::vector<Texts> values_;     // by operation, then by point
  absl::flat_hash_map<std::pair<size_t, std::string>, std::string> names_;  // by operation and text
};

}  // namespace

Points Points::run(const Expr& counter, const Expr& first, int64_t count,
                   const Substitution& others) {
  Points points{.at = std::vector<Substitution>(count, others)};
  for (int64_t i = 0; i < count && !counter.is_constant(); ++i) points.at[i][counter] = first + i;
  return points;
}

Texts emit_body(Writer& out, const Body& body, const Points& points) {
  return body.empty() ? Texts(points.at.size()) : emit_operations(out, body, points).back();
}

std::vector<Texts> emit_operations(Writer& out, const Body& body, const Points& points) {
  return BodyEmitter(out, body, points).run();
}

Body storing_to(int buffer, DType dtype, const Expr& index) {
  return {
      {.kind = Op::Kind::accumulator, .dtype = dtype},
      {.kind = Op::Kind::store, .dtype = dtype, .operands = {0}, .buffer = buffer, .index = index}};
}

std::string stored_name(const Op& op, const std::string& name) {
  return is_16_bit_float(op.dtype) ? name + "_bits" : name;
}

bool is_pack(std::span<const Expr> indices) {
  for (int64_t i = 1; i < std::ssize(indices); ++i) {
    if (indices[i] - indices[0] != i) return false;
  }
  return mod(indices[0], std::ssize(indices)) == 0;
}

bool guards_agree(const Exprs& a, const Exprs& b, int64_t step) {
  return std::ranges::equal(a, b, [&](const Expr& x, const Expr& y) {
    return x == y || floor_div(x, step) == floor_div(y, step) ||
           (x.bounds().low >= 0 && y.bounds().low >= 0);
  });
}

}  // namespace tensmith::cuda
