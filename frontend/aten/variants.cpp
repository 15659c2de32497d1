#include "frontend/aten/variants.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>

#include "ir/error.h"
#include "ops/views.h"

namespace tensmith::aten {
namespace {

using Overloads = std::vector<const ops::Operator*>;

bool is_one_of(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

Overloads overloads_of(const std::string& name, const std::string& preferred) {
  static const auto by_name = [] {
    absl::flat_hash_map<std::string, Overloads> table;
    for (const ops::Operator* op : ops::all_operators()) {
      if (op->schema.space == "aten") table[op->schema.name].push_back(op);
    }
    return table;
  }();
  const auto entry = by_name.find(name);
  if (entry == by_name.end()) return {};
  Overloads overloads = entry->second;
  const auto same = std::ranges::find_if(
      overloads, [&](const ops::Operator* op) { return op->schema.overload == preferred; });
  if (same != overloads.end()) std::rotate(overloads.begin(), same, same + 1);
  return overloads;
}

// "add_" is "add", and "__iand__" is "__and__".
std::optional<std::string> pure_name(const std::string& name) {
  if (name == "normal_") return "normal_functional";  // "normal" takes a mean
  if (name.starts_with("__i")) return "__" + name.substr(3);
  if (name.ends_with('_') && !name.ends_with("__")) return name.substr(0, name.size() - 1);
  return std::nullopt;
}

// The tensors that are given under keywords which the pure operator lacks.
std::vector<std::string> find_outs(const captured::Call& call, const Overloads& overloads) {
  std::vector<std::string> outs = call.keyword_order;
  std::erase_if(outs, [&](const std::string& name) {
    const auto& value = call.keywords.at(name).value;
    const auto* list = std::get_if<captured::Argument::List>(&value);
    const auto& first = list == nullptr || list->empty() ? value : list->front().value;
    return !std::holds_alternative<captured::Reference>(first) ||
           std::ranges::any_of(overloads, [&](const ops::Operator* op) {
             return std::ranges::count(op->schema.parameters, name, &ops::Parameter::name) != 0;
           });
  });
  return outs;
}

enum class Match : uint8_t { exact, numbers_for_tensors };

bool fits(const ops::Parameter& parameter, const ops::Argument& argument, Match match) {
  const auto& value = argument.value;
  if (parameter.is_hint() || std::holds_alternative<std::monostate>(value)) return true;
  const bool takes_list = parameter.type.find('[') != std::string::npos;
  if (std::holds_alternative<ops::Argument::List>(value)) return takes_list;
  if (parameter.type.starts_with("Tensor")) {
    return !takes_list && (std::holds_alternative<Value>(value) || match != Match::exact);
  }
  if (const auto* tensor = std::get_if<Value>(&value)) {
    return match != Match::exact && tensor->rank() == 0 && parameter.type.starts_with("Scalar");
  }
  return true;
}

bool accepts(const ops::Schema& schema, const ops::Arguments& positional,
             const ops::Keywords& keywords, Match match) {
  size_t used = 0;
  for (size_t i = 0; i < schema.parameters.size(); ++i) {
    const ops::Parameter& parameter = schema.parameters[i];
    const ops::Argument* argument = nullptr;
    if (i < positional.size() && !parameter.keyword_only) {
      argument = &positional[i];
    } else if (const auto keyword = keywords.find(parameter.name); keyword != keywords.end()) {
      argument = &keyword->second;
    }
    if (argument == nullptr ? !parameter.default_value : !fits(parameter, *argument, match)) {
      return false;
    }
    if (argument != nullptr) ++used;
  }
  return used == positional.size() + keywords.size();
}

// Whether an equation of one operand only rearranges it, as "ij->ji" and "ii->i" do.
bool sums_nothing(const std::string& equation) {
  const size_t arrow = equation.find("->");
  const std::string input = equation.substr(0, arrow);
  return input.find(',') == std::string::npos && std::ranges::all_of(input, [&](char label) {
           if (label == ' ') return true;
           if (arrow != std::string::npos) return equation.find(label, arrow) != std::string::npos;
           return label == '.' || std::ranges::count(input, label) == 1;
         });
}

bool is_set(const ops::Schema& schema, const ops::Arguments& arguments, std::string_view flag) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    const auto* value = std::get_if<bool>(&arguments[i].value);
    if (schema.parameters[i].name == flag && value != nullptr) return *value;
  }
  return false;
}

}  // namespace

Variant find_variant(const captured::Call& call) {
  // A few operators exist only in place, and are registered under that name.
  if (const ops::Operator* op = ops::find_operator(call.target))
    return {{op}, pure_name(op->schema.name).has_value()};
  constexpr std::string_view kPrefix = "aten.";
  const size_t dot = call.target.rfind('.');
  if (!call.target.starts_with(kPrefix) || dot < kPrefix.size()) return {};
  const std::string name = call.target.substr(kPrefix.size(), dot - kPrefix.size());
  const std::string overload = call.target.substr(dot + 1);

  if (const auto pure = pure_name(name)) return {overloads_of(*pure, overload), true};
  Overloads overloads = overloads_of(name, overload.substr(0, overload.rfind("_out")));
  std::vector<std::string> outs = find_outs(call, overloads);
  if (outs.empty()) return {};
  return {std::move(overloads), false, std::move(outs)};
}

Variant for_each_variant(const captured::Call& call) {
  if (!call.target.starts_with(kForEach)) return {};
  std::string name = call.target.substr(kForEach.size(), call.target.rfind('.') - kForEach.size());
  const bool is_in_place = name.ends_with('_');
  if (is_in_place) name.pop_back();
  if (name == "norm") name = "linalg_vector_norm";
  if (name == "maximum" || name == "minimum") name = name == "maximum" ? "clamp_min" : "clamp_max";
  return {overloads_of(name, "default"), is_in_place};
}

Value call_for_position(Graph& graph, const Variant& variant, ops::Arguments positional,
                        ops::Keywords keywords, size_t position) {
  // What these take after their tensors is a keyword of the plain operator.
  const std::string& name = variant.overloads.front()->schema.name;
  const bool has_factor = name.starts_with("addc") && positional.size() == 4;
  if (has_factor || (name == "linalg_vector_norm" && positional.size() == 3)) {
    ops::Argument& last = keywords[has_factor ? "value" : "dtype"] = positional.back();
    if (auto* factors = std::get_if<Value>(&last.value))
      *factors = ops::select(*factors, 0, static_cast<int64_t>(position));
    positional.pop_back();
  }
  return choose_overload(variant, positional, keywords).call(graph, positional, keywords).at(0);
}

void adapt_in_place_arguments(const captured::Call& call, ops::Arguments& positional,
                              ops::Keywords& keywords) {
  if (call.target == "aten.bernoulli_.float" && positional.size() == 1) {
    keywords.insert({"p", {0.5}});
  }
  if (call.target == "aten.polygamma_.default" && positional.size() == 2) {
    std::swap(positional[0], positional[1]);
  }
}

const ops::Operator& choose_overload(const Variant& variant, const ops::Arguments& positional,
                                     const ops::Keywords& keywords) {
  if (variant.overloads.size() == 1) return *variant.overloads.front();
  for (const Match match : {Match::exact, Match::numbers_for_tensors}) {
    for (const ops::Operator* op : variant.overloads) {
      if (accepts(op->schema, positional, keywords, match)) return *op;
    }
  }
  fail("no supported overload of aten.", variant.overloads.front()->schema.name,
       " takes these arguments");
}

bool is_lazy_view(const ops::Schema& schema, DType result, bool is_parent_lazy) {
  const bool conjugates =
      is_complex(result) && is_one_of(schema.name, {"conj", "_conj", "adjoint", "mH", "matrix_H"});
  if (conjugates || schema.name == "_neg_view") return !is_parent_lazy;
  return is_parent_lazy && schema.name != "real";
}

bool resolves(const ops::Schema& schema, DType dtype) {
  return schema.name == (is_complex(dtype) ? "resolve_conj" : "resolve_neg");
}

Aliasing aliasing_of(const ops::Schema& schema, const ops::Arguments& arguments) {
  const std::string& name = schema.name;
  if (schema.space == "aten" && is_one_of(name, {"reshape", "reshape_as", "flatten", "ravel"})) {
    return Aliasing::view_if_strides_allow;
  }
  if (is_one_of(name, {"to", "type_as", "contiguous"})) {
    return is_set(schema, arguments, "copy") ? Aliasing::none : Aliasing::same_if_layout_is;
  }
  // PyTorch's schemas do not mark the rest of these.
  if (is_one_of(name, {"dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout",
                       "sum_to_size", "conj_physical", "cartesian_prod"})) {
    return Aliasing::same_if_value_is;
  }
  if (is_one_of(name,
                {"_unsafe_view", "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_tensors",
                 "meshgrid", "unsafe_split", "unsafe_split_with_sizes", "unsafe_chunk", "lift"})) {
    return Aliasing::view;
  }
  if (name == "einsum") {
    const auto* equation = std::get_if<std::string>(&arguments.front().value);
    return equation != nullptr && sums_nothing(*equation) ? Aliasing::view : Aliasing::none;
  }
  const bool is_marked = !schema.parameters.empty() && !schema.parameters.front().alias.empty();
  return is_marked && !pure_name(name) ? Aliasing::view : Aliasing::none;
}

}  // namespace tensmith::aten
