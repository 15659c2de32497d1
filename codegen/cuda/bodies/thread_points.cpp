#include "codegen/cuda/bodies/thread_points.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "ir/kernel_body.h"

namespace tensmith::cuda {
namespace {

// Stands for any integer, which each point then gives.
Expr placeholder(const std::string& name) { return Expr::symbol("point's " + name, Bounds{}); }

int64_t constant_term(const Expr& expr) {
  if (expr.is_constant()) return expr.constant();
  if (expr.kind() != Expr::Kind::add) return 0;
  const auto found = std::ranges::find_if(expr.operands(), &Expr::is_constant);
  return found == expr.operands().end() ? 0 : found->constant();
}

// Computes once what some 64-bit sums have in common, which NVRTC would repeat under each guard.
void share_terms(Writer& out, const std::vector<Expr*>& sums) {
  Exprs common = terms_of(*sums[0]);
  for (const Expr* sum : sums) {
    const Exprs terms = terms_of(*sum);
    std::erase_if(common, [&](const Expr& term) {
      return term.is_constant() || std::ranges::count(terms, term) == 0;
    });
  }
  const Expr shared = std::accumulate(common.begin(), common.end(), Expr(0));
  if (sums.size() < 2 || shared == 0 || std::string_view(index_type(shared)) != "i64") return;
  int64_t alignment = kPackBytes;
  while (!exact_quotient(shared, alignment)) alignment /= 2;
  const Expr quotient = *exact_quotient(shared, alignment);
  const Expr symbol = Expr::symbol(out.fresh("common"), quotient.bounds());
  out.bind(symbol, out.index(quotient));
  for (Expr* sum : sums) *sum = *sum - shared + symbol * alignment;
}

// Loads or stores of one buffer, which are emitted together in the order of their addresses.
class Batch {
 public:
  // Gives a number for the element, which is the same for equal loads.
  size_t add(const Op& op, const Substitution& point, std::string value = {}) {
    const Exprs place = joined({substitute(op.index, point)}, guard_at(op, point));
    const auto [known, is_new] = numbers_.try_emplace(place, elements_.size());
    if (is_new) {
      Exprs family;
      for (const Expr& part : place) family.push_back(part - constant_term(part));
      const size_t run = families_.try_emplace(family, families_.size()).first->second;
      const int64_t offset = constant_term(place[0]);
      order_[{run, repeats_[{run, offset}]++, offset}] = elements_.size();
      elements_.push_back({place});
    }
    if (op.kind == Op::Kind::store) elements_[known->second].value = std::move(value);
    model_ = {.kind = op.kind,
              .dtype = op.dtype,
              .buffer = op.buffer,
              .guard = Exprs(std::max(model_.guard.size(), op.guard.size()))};
    return known->second;
  }

  void emit(Writer& out) {
    Exprs parts;
    for (size_t i = 0; i <= model_.guard.size(); ++i) parts.push_back(placeholder(concat(i)));
    model_.index = parts[0];
    model_.guard.assign(parts.begin() + 1, parts.end());
    std::vector<Element*> sorted;
    for (const auto& [key, number] : order_) {
      sorted.push_back(&elements_[number]);
      sorted.back()->place.resize(parts.size());
    }
    Points points{.at = std::vector<Substitution>(sorted.size())};
    for (size_t i = 0; i < parts.size(); ++i) {
      std::vector<Expr*> sums;
      sums.reserve(sorted.size());
      for (Element* element : sorted) sums.push_back(&element->place[i]);
      share_terms(out, sums);
      for (size_t point = 0; point < sums.size(); ++point)
        points.at[point][parts[i]] = *sums[point];
    }
    if (model_.kind == Op::Kind::load) {
      const Texts names = emit_body(out, {model_}, points);
      for (size_t i = 0; i < names.size(); ++i) sorted[i]->value = stored_name(model_, names[i]);
      return;
    }
    model_.operands = {0};
    for (const Element* element : sorted) points.accumulators.push_back(element->value);
    emit_body(out, {{.kind = Op::Kind::accumulator, .dtype = model_.dtype}, model_}, points);
  }

  const std::string& value(size_t number) const { return elements_[number].value; }

 private:
  struct Element {
    Exprs place;  // the index, then the guard
    std::string value;
  };

  Op model_;
  std::vector<Element> elements_;
  absl::flat_hash_map<Exprs, size_t> numbers_;
  absl::flat_hash_map<Exprs, size_t> families_;  // of places that differ by constants
  absl::flat_hash_map<std::pair<size_t, int64_t>, int> repeats_;
  std::map<std::tuple<size_t, int, int64_t>, size_t> order_;
};

// Whether each access may move: a load to the start of the body, and a store to its end.
std::vector<bool> movable_accesses(const Body& body) {
  std::vector<bool> movable;
  absl::flat_hash_map<int, bool> stays;  // by stored buffer
  for (const Op& op : body) {
    movable.push_back(is_in_memory(op) && !is_looked_up(op, body));
    if (op.kind == Op::Kind::store) stays[op.buffer] |= !movable.back();
    if (op.kind == Op::Kind::load && stays.contains(op.buffer)) stays[op.buffer] = true;
  }
  for (size_t i = 0; i < body.size(); ++i) {
    if (movable[i] && stays[body[i].buffer]) movable[i] = false;
  }
  return movable;
}

}  // namespace

Points packs_at(const Exprs& counters, const Exprs& packs, int64_t lanes, bool inside) {
  Shape shape = extents_of(counters);
  const Expr last = floor_div(product(shape), lanes) - 1;
  const bool stays_in_row = !shape.empty() && mod(shape.back(), lanes) == 0;
  if (stays_in_row) shape.back() = floor_div(shape.back(), lanes);
  Points points{.at = {}};
  for (const Expr& pack : packs) {
    const Expr mask = inside || provably_less_equal(pack, last) ? 0 : last - pack;
    const Exprs first = stays_in_row ? unflatten(pack, shape) : Exprs();
    for (int64_t lane = 0; lane < lanes; ++lane) {
      Exprs index = stays_in_row ? first : unflatten(pack * lanes + lane, shape);
      if (stays_in_row) index.back() = index.back() * lanes + lane;
      Substitution& point = points.at.emplace_back();
      for (size_t axis = 0; axis < counters.size(); ++axis) point[counters[axis]] = index[axis];
      if (mask != 0) point[placeholder("mask")] = mask;
    }
  }
  return points;
}

Expr mask_of(const Substitution& point) {
  const auto found = point.find(placeholder("mask"));
  return found == point.end() ? 0 : found->second;
}

Body guarded(Body body, const Exprs& guard) {
  for (Op& op : body) {
    if (!is_in_memory(op) && op.kind != Op::Kind::lookup) continue;
    op.guard.insert(op.guard.end(), guard.begin(), guard.end());
  }
  return body;
}

std::vector<Texts> emit_merged(Writer& out, Body body, Points points) {
  const Expr mask = placeholder("mask");
  if (std::ranges::any_of(points.at, [&](const auto& point) { return point.contains(mask); })) {
    body = guarded(std::move(body), {mask});
    for (Substitution& point : points.at) point.try_emplace(mask, 0);
  }
  const std::vector<bool> movable = movable_accesses(body);
  std::map<int, Batch> loads;
  std::vector<std::vector<size_t>> elements(body.size());
  Body rest = body;
  for (size_t i = 0; i < body.size(); ++i) {
    if (is_in_memory(body[i]) && !movable[i]) continue;
    if (body[i].kind == Op::Kind::store) rest[i] = no_operation();
    if (body[i].kind != Op::Kind::load || !movable[i]) continue;
    for (const auto& point : points.at) {
      elements[i].push_back(loads[body[i].buffer].add(body[i], point));
    }
    rest[i] = {.kind = Op::Kind::load, .dtype = body[i].dtype, .buffer = body[i].buffer};
  }
  for (auto& [buffer, batch] : loads) batch.emit(out);

  const auto variable_of = points.variable_of;
  points.variable_of = [&](const Op& op, size_t point) -> std::optional<std::string> {
    const std::vector<size_t>& loaded = elements[&op - rest.data()];
    if (!loaded.empty()) return loads[op.buffer].value(loaded[point]);
    return is_in_memory(op) ? std::nullopt : variable_of(op, point);
  };
  std::vector<Texts> values = emit_operations(out, rest, points);

  std::map<int, Batch> stores;
  for (size_t i = 0; i < body.size(); ++i) {
    const Op& op = body[i];
    if (op.kind != Op::Kind::store || rest[i].kind == Op::Kind::store) continue;
    for (size_t point = 0; point < points.at.size(); ++point) {
      const Op& operand = body[op.operands[0]];
      std::string value = values[op.operands[0]][point];
      if (operand.dtype == op.dtype) value = stored_name(operand, value);
      if (is_in_memory(op)) {
        stores[op.buffer].add(op, points.at[point], value);
      } else {
        out.line(*variable_of(op, point), " = ", value, ";");
      }
    }
  }
  for (auto& [buffer, batch] : stores) batch.emit(out);
  return values;
}

void walk(Writer& out, const Walk& share, PointsVisitor visit) {
  const Expr packs = floor_div(count_of(share.counters), share.lanes);
  const Expr stride = share.members * share.unroll;
  const auto step = [&](const Expr& first) {
    Exprs numbers;
    for (int64_t i = 0; i < share.unroll; ++i) {
      if (i > 0 && provably_less_equal(packs, share.members * i)) break;
      numbers.push_back(first + share.members * i);
    }
    const bool is_even = packs.is_constant() && packs != 0 && mod(packs, stride) == 0;
    visit(packs_at(share.counters, numbers, share.lanes, is_even));
  };
  if (provably_less_equal(packs, stride)) {
    step(share.member);
  } else if (share.members == 1) {
    out.loop(ceil_div(packs, stride), Writer::Unroll::never,
             [&](const Expr& turn) { step(turn * stride); });
  } else {
    out.loop(packs, out.index(share.member), stride, Writer::Unroll::never, step);
  }
  walk_tail(out, share, visit);
}

void walk_tail(Writer& out, const Walk& share, PointsVisitor visit) {
  const Expr count = count_of(share.counters);
  const Expr whole = floor_div(count, share.lanes) * share.lanes;
  out.loop(mod(count, share.lanes), out.index(share.member), share.members, Writer::Unroll::never,
           [&](const Expr& step) {
             const Expr position = out.let("position", count, out.index(whole + step));
             visit(packs_at(share.counters, {position}, 1, true));
           });
}

}  // namespace tensmith::cuda
