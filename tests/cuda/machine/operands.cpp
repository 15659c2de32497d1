// The decoder's names and operands.
#include <algorithm>
#include <charconv>

#include "cuda/machine/instructions.h"

namespace tensmith::stand_in {
namespace {

// Grids and blocks have one dimension.
std::optional<Preset> special_named(std::string_view name) {
  using enum Preset::Kind;
  static const std::unordered_map<std::string_view, Preset> specials{
      {"%tid.x", {thread}},
      {"%ntid.x", {threads}},
      {"%ctaid.x", {block}},
      {"%nctaid.x", {blocks}},
      {"%laneid", {lane}},
      {"%warpid", {warp}},
      {"%tid.y", {}},
      {"%tid.z", {}},
      {"%ctaid.y", {}},
      {"%ctaid.z", {}},
      {"%ntid.y", {.bits = 1}},
      {"%ntid.z", {.bits = 1}},
      {"%nctaid.y", {.bits = 1}},
      {"%nctaid.z", {.bits = 1}},
      {"WARP_SZ", {.bits = kLanes}},
      {"%dynamic_smem_size", {shared_bytes}}};
  const auto found = specials.find(name);
  return found == specials.end() ? std::nullopt : std::optional(found->second);
}

// As a function of the lane.
Run lane_mask_named(std::string_view name) {
  if (name == "%lanemask_eq") return lanewise([](uint32_t lane) { return 1U << lane; });
  if (name == "%lanemask_lt") return lanewise([](uint32_t lane) { return ~(~0U << lane); });
  if (name == "%lanemask_le") return lanewise([](uint32_t lane) { return ~(~1U << lane); });
  if (name == "%lanemask_ge") return lanewise([](uint32_t lane) { return ~0U << lane; });
  if (name == "%lanemask_gt") return lanewise([](uint32_t lane) { return ~1U << lane; });
  return nullptr;
}

// All dynamic shared variables are the same memory.
uint64_t add_region(std::vector<Region>& regions, const Variable& variable) {
  for (const Region& region : regions) {
    if (region.bytes == 0 && variable.bytes == 0) return region.address;
  }
  constexpr uint32_t kDynamicAlignment = 16;
  const uint32_t alignment =
      std::max(variable.alignment, variable.bytes == 0 ? kDynamicAlignment : 1);
  const uint64_t address = ((regions.size() + 1) << Region::kSpacingBits) + alignment;
  regions.push_back({.address = address, .bytes = variable.bytes, .alignment = alignment});
  return address;
}

void copy_predicate(const Instruction& step, Warp& warp) {
  warp.write_predicate(step.rows[0], warp.predicate(step.rows[1]));
}

}  // namespace

Register Decoder::add_register(Draft::RegisterFacts facts) {
  draft_.registers.push_back(facts);
  return draft_.registers.size() - 1;
}

Register Decoder::temporary(Width width) {
  return add_register({.width = width, .is_temporary = true});
}

Register Decoder::constant(uint64_t bits, Width width) {
  if (width == Width::predicate && bits != 0) bits = kAllLanes;
  const auto [found, is_new] = constants_.try_emplace({width, bits});
  if (is_new) {
    const Preset preset{.wide = width == Width::wide, .bits = bits};
    found->second = add_register({.width = width, .preset = preset});
  }
  return found->second;
}

Register Decoder::carry() {
  if (!carry_) carry_ = add_register({.width = Width::predicate});
  return *carry_;
}

void Decoder::declare(const Variable& variable) {
  Symbol symbol{.kind = Symbol::Kind::variable, .variable = &variable};
  if (variable.range != 0) {
    symbol.kind = Symbol::Kind::range;
    symbol.index = draft_.registers.size();
    draft_.registers.resize(symbol.index + variable.range, {.width = width_of(variable.type)});
  } else if (variable.space == Space::registers) {
    symbol = {.index = add_register({.width = width_of(variable.type)})};
  }
  frames_.back().scopes.back()[variable.name] = symbol;
}

std::optional<Decoder::Symbol> Decoder::find(std::string_view name) {
  const std::string_view stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
  uint32_t number = ~0U;
  std::from_chars(name.data() + stem.size(), name.data() + name.size(), number);
  const std::vector<Names>& scopes = frames_.back().scopes;
  for (size_t depth = scopes.size(); depth-- > 0;) {
    const Names& names = scopes[depth];
    if (const auto found = names.find(stem); found != names.end()) {
      const Symbol& range = found->second;
      if (range.kind == Symbol::Kind::range && number < range.variable->range) {
        return Symbol{.index = range.index + number};
      }
    }
    if (const auto found = names.find(name); found != names.end()) return found->second;
  }
  for (const Variable& variable : module_.syntax.variables) {
    if (variable.name == name) return Symbol{.kind = Symbol::Kind::variable, .variable = &variable};
  }
  return std::nullopt;
}

Decoder::Symbol Decoder::find(std::string_view name, Symbol::Kind kind) {
  const std::optional<Symbol> symbol = find(name);
  if (!symbol || symbol->kind != kind) reject("unknown operand '" + std::string(name) + "'");
  return *symbol;
}

// The parameters of calls are in local memory.
Decoder::Place Decoder::place_of(const Variable& variable) {
  if (const auto found = module_.addresses.find(&variable); found != module_.addresses.end()) {
    return {Space::global, found->second};
  }
  const auto [found, is_new] = places_.try_emplace(&variable);
  if (is_new) {
    found->second = variable.space == Space::shared
                        ? Place{Space::shared, add_region(code_.shared, variable)}
                        : Place{Space::local, add_region(code_.local, variable)};
  }
  return found->second;
}

const Operand& Decoder::operand(size_t index) const {
  if (index >= operand_count()) reject("too few operands");
  return statement_->operands[index];
}

std::span<const Operand> Decoder::items(size_t index, size_t count) const {
  const Operand& whole = operand(index);
  const auto all =
      whole.kind == Operand::Kind::list ? std::span(whole.items) : std::span(&whole, 1);
  if (all.size() != count) reject("expected a list of " + std::to_string(count));
  return all;
}

// `width` is for the address of a variable.
Register Decoder::read_name(std::string_view name, Width width) {
  const std::optional<Symbol> symbol = find(name);
  if (symbol && symbol->kind == Symbol::Kind::value) return symbol->index;
  if (const Run run = symbol ? nullptr : lane_mask_named(name)) {
    return compute(run, Width::narrow, {read_name("%laneid", width)});
  }
  if (const std::optional<Preset> preset = symbol ? std::nullopt : special_named(name)) {
    const auto [found, is_new] = specials_.try_emplace(name);
    if (is_new) found->second = add_register({.preset = preset});
    return found->second;
  }
  return constant(place_of(*find(name, Symbol::Kind::variable).variable).address, width);
}

Register Decoder::read(const Operand& operand, Type type) {
  const Width width = width_of(type);
  if (operand.kind == Operand::Kind::number) return constant(bits_of(operand, type), width);
  if (operand.kind != Operand::Kind::name) reject("expected a register or a number");
  const Register value = read_name(operand.text, width);
  const Width found = draft_.registers[value].width;
  if (found == Width::wide && width == Width::narrow) {
    return apply(*this, [](uint64_t a) { return uint32_t(a); }, value);
  }
  if (found != width || (operand.negated && width != Width::predicate)) {
    reject(std::string(operand.text) + " has the wrong type");
  }
  return operand.negated ? apply(*this, [](bool a) { return !a; }, value) : value;
}

Register Decoder::read_address(size_t index, Details& details) {
  const Operand& address = operand(index);
  if (address.kind != Operand::Kind::address) reject("expected an address");
  details.number = address.offset;
  if (details.number != address.offset) reject("the offset needs more than 32 bits");
  const std::optional<Symbol> symbol = find(address.text);
  const Register base =
      read_name(address.text, details.space == Space::shared ? Width::narrow : Width::wide);
  if (symbol && symbol->kind == Symbol::Kind::variable) {
    const Space space = place_of(*symbol->variable).space;
    const bool is_of_call = details.space == Space::parameter && space == Space::local;
    details.space = is_of_call ? Space::local : space;
  }
  details.wide_address = draft_.registers[base].width == Width::wide;
  return base;
}

void Decoder::copy(Register to, Register from) {
  const std::array<Run, 3> runs{copy_predicate, lanewise([](uint32_t a) { return a; }),
                                lanewise([](uint64_t a) { return a; })};
  emit(runs[size_t(draft_.registers[to].width)], {to}, {from});
  node().steps.back().is_copy = true;
}

void Decoder::assign(const Operand& operand, Register value, Type type) {
  if (operand.text == "_") return;
  const Register to = find(operand.text, Symbol::Kind::value).index;
  if (draft_.registers[to].width == Width::wide && draft_.registers[value].width == Width::narrow) {
    value = is_signed(type) ? apply(
                                  *this, [](int32_t a) { return int64_t{a}; }, value)
                            : apply(*this, [](uint32_t a) { return uint64_t{a}; }, value);
  }
  if (draft_.registers[to].width != draft_.registers[value].width) {
    reject(std::string(operand.text) + " has the wrong type");
  }
  if (draft_.registers[value].is_temporary && !node().steps.empty()) {
    Draft::Step& last = node().steps.back();
    for (Register& result : std::span(last.operands).first(last.results)) {
      if (result != value) continue;
      result = to;
      return;
    }
  }
  copy(to, value);
}

}  // namespace tensmith::stand_in
