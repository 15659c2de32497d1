// Reads the text form, which docs/ir.md describes. The text is not trusted.
#include <absl/container/flat_hash_map.h>

#include <limits>
#include <optional>
#include <utility>

#include "ir/element.h"
#include "ir/error.h"
#include "ir/limits.h"
#include "ir/outer_type.h"
#include "ir/text.h"
#include "ir/text_scanner.h"
#include "ir/type_rules.h"
#include "ir/verifier.h"

namespace tensmith {
namespace {

// Calls `item` for each entry of a list with commas, up to and including its closing mark.
template <class Item>
void parse_list(Scanner& in, std::string_view close, Item item) {
  while (!in.accept(close)) {
    item();
    if (!in.accept(",") && !in.sees(close)) in.expected(concat("',' or '", close, "'"));
  }
}

// Symbols, expressions, types and attributes.
class TermParser {
 public:
  explicit TermParser(Scanner& in) : in_(in) {}

  void declare_symbol() {
    std::string name = in_.name("the name of a symbol");
    Bounds bounds{.low = 0};
    if (in_.accept_word("in")) {
      bounds = {};
      if (in_.sees_integer()) bounds.low = in_.integer();
      in_.expect("..");
      if (in_.sees_integer()) bounds.high = in_.integer();
    }
    if (!symbols_.emplace(name, Expr::symbol(name, bounds)).second) {
      fail("the symbol '", name, "' is declared twice");
    }
  }

  Type type() {
    std::optional<DType> dtype = parse_dtype(in_.next_word());
    if (!dtype) in_.expected("a type, such as f32[2, 3]");
    in_.word("a type");
    Type result{*dtype, exprs()};
    require_valid(result);
    return result;
  }

  // A tensor without a list of elements holds zeros.
  TensorData tensor(const Type& type, bool has_elements) {
    if (!type.is_static()) fail("a stored tensor needs fixed sizes, not ", to_string(type));
    if (!has_elements) return TensorData::zeros(type.dtype, to_ints(type.shape));
    if (is_complex(type.dtype)) {
      return {type.dtype, to_ints(type.shape), tensor(as_pairs(type), true).bytes};
    }
    std::vector<Element> elements;
    in_.expect("[");
    parse_list(in_, "]", [&] { elements.push_back(element(type.dtype)); });
    if (type.element_count() != std::ssize(elements)) {
      fail(to_string(type), " cannot hold ", elements.size(), " elements");
    }
    return TensorData::of(type.dtype, to_ints(type.shape), elements);
  }

  Attributes attributes() {
    Attributes result;
    if (!in_.accept("{")) return result;
    parse_list(in_, "}", [&] {
      std::string name = in_.name("the name of an attribute");
      if (result.find(name) != nullptr) fail("the attribute '", name, "' is given twice");
      in_.expect("=");
      result.set(name, attribute());
    });
    return result;
  }

 private:
  Element element(DType dtype) {
    if (is_float(dtype)) return in_.real();
    if (dtype == DType::u64) return static_cast<int64_t>(in_.unsigned_integer());
    int64_t value = in_.integer();
    if (value < range_of(dtype).low || value > range_of(dtype).high) {
      fail(to_string(dtype), " cannot hold ", value);
    }
    return value;
  }

  Attribute attribute() {
    if (in_.sees("\"")) return in_.quoted();
    if (in_.sees("[")) return exprs();
    if (in_.sees_float()) return in_.real();
    std::optional<DType> dtype = parse_dtype(in_.next_word());
    if (!dtype) return sum(0);
    size_t start = in_.position();
    in_.word("a type");
    if (!in_.sees("[")) return *dtype;
    in_.rewind(start);
    Type stored = type();
    return tensor(stored, in_.sees("["));
  }

  Exprs exprs() {
    Exprs result;
    in_.expect("[");
    parse_list(in_, "]", [&] { result.push_back(sum(0)); });
    return result;
  }

  Expr sum(int depth) {
    Expr result = term(factor(depth), depth);
    while (true) {
      if (in_.accept("+")) {
        result = result + term(factor(depth), depth);
      } else if (!in_.accept("-")) {
        return result;
      } else if (in_.accept_word("9223372036854775808")) {  // exists only with its sign
        result = result + term(std::numeric_limits<int64_t>::min(), depth);
      } else {
        result = result - term(factor(depth), depth);
      }
    }
  }

  Expr term(Expr result, int depth) {
    while (true) {
      if (in_.accept("//")) {
        result = floor_div(result, factor(++depth));
      } else if (in_.accept("%")) {
        result = mod(result, factor(++depth));
      } else if (in_.accept("*")) {
        result = result * factor(++depth);
      } else {
        return result;
      }
    }
  }

  Expr factor(int depth) {
    if (depth > limits::kExprTextDepth) {
      fail("an expression nests more than ", limits::kExprTextDepth, " deep");
    }
    if (in_.sees_integer()) return in_.integer();
    if (in_.accept("-")) return -factor(depth + 1);
    if (in_.accept("(")) return closed_by(")", depth);
    bool least = in_.accept_word("min");
    if (least || in_.accept_word("max")) {
      in_.expect("(");
      Expr a = closed_by(",", depth);
      Expr b = closed_by(")", depth);
      return least ? min(a, b) : max(a, b);
    }
    std::string name = in_.name("an integer expression");
    auto found = symbols_.find(name);
    if (found == symbols_.end()) fail("the symbol '", name, "' is not declared");
    return found->second;
  }

  Expr closed_by(std::string_view mark, int depth) {
    Expr result = sum(depth + 1);
    in_.expect(mark);
    return result;
  }

  Scanner& in_;
  absl::flat_hash_map<std::string, Expr> symbols_;
};

class GraphParser {
 public:
  explicit GraphParser(Scanner& in) : in_(in), terms_(in), scopes_(1) {}

  Graph parse() {
    while (!in_.at_end()) {
      if (in_.accept_word("symbol")) {
        terms_.declare_symbol();
      } else if (in_.accept_word("input")) {
        input(/*is_state=*/false);
      } else if (in_.accept_word("state")) {
        input(/*is_state=*/true);
      } else if (in_.accept_word("output")) {
        output();
      } else {
        node();
      }
    }
    graph_.set_origin(nullptr);
    return std::move(graph_);
  }

 private:
  struct Declared {
    std::string name;
    std::optional<Type> type;
  };

  std::string value_name() {
    if (!in_.accept("%")) in_.expected("a value, such as %x");
    return std::string(in_.word("the name of a value"));
  }

  void define(const std::string& name, Value value) {
    if (!scopes_.back().emplace(name, value).second) fail("%", name, " is defined twice");
  }

  Value value() {
    std::string name = value_name();
    for (size_t depth = scopes_.size(); depth-- > 0;) {
      auto found = scopes_[depth].find(name);
      if (found != scopes_[depth].end()) return found->second;
    }
    fail("%", name, " is not defined here");
  }

  Values values() {
    Values result;
    if (in_.sees("%")) result.push_back(value());
    while (in_.accept(",")) result.push_back(value());
    return result;
  }

  void input(bool is_state) {
    std::string name = value_name();
    Input declared{.name = in_.sees("\"") ? in_.quoted() : name};
    in_.expect(":");
    Type type = terms_.type();
    declared.holds_pairs = pairs_mark(type);
    declared.narrow_type = narrow_mark(type);
    if (is_state) {
      declared.initial_state = terms_.tensor(outer_type_of(declared, type), in_.accept("="));
    }
    define(name, graph_.add_input(std::move(declared), std::move(type)));
  }

  bool pairs_mark(const Type& type) {
    if (!in_.accept_word("pairs")) return false;
    if (type.rank() == 0 || as_pairs(outer_type(type, true)) != type) {
      fail(to_string(type), " does not hold pairs of f32 or f64");
    }
    return true;
  }

  std::optional<DType> narrow_mark(const Type& type) {
    if (!in_.accept_word("as")) return std::nullopt;
    const std::string name = in_.name("a narrow type");
    const std::optional<DType> dtype = parse_dtype(name);
    if (type.dtype != DType::u8 || !dtype || !is_narrow(*dtype)) {
      fail(to_string(type), " does not hold the bits of ", name);
    }
    return dtype;
  }

  void output() {
    Output declared{.name = in_.name("the name of an output")};
    in_.expect("=");
    Value result = value();
    declared.holds_pairs = pairs_mark(result.type());
    declared.narrow_type = narrow_mark(result.type());
    if (in_.accept_word("updates")) {
      Value target = value();
      if (target.node->prim != Prim::arguments) fail("an output can update only an input or state");
      declared.updates_input = target.index;
    }
    graph_.add_output(std::move(declared), result);
  }

  std::vector<Declared> results() {
    std::vector<Declared> declared;
    if (!in_.sees("%")) return declared;
    while (declared.empty() || in_.accept(",")) {
      declared.push_back({.name = value_name()});
      if (in_.accept(":")) declared.back().type = terms_.type();
    }
    in_.expect("=");
    return declared;
  }

  OriginRef origin() {
    if (!in_.accept("@")) return nullptr;
    Origin result{.node = in_.quoted()};
    if (in_.sees("\"")) result.detail = in_.quoted();
    return std::make_shared<const Origin>(std::move(result));
  }

  void node() {
    size_t start = in_.position();
    std::vector<Declared> declared = results();
    std::optional<Prim> prim = parse_prim(in_.next_word());
    if (!prim) in_.expected("a primitive");
    in_.word("a primitive");
    Values operands = values();
    Attributes attributes = terms_.attributes();
    std::vector<Region> regions;
    while (in_.sees("(")) regions.push_back(region(*prim));
    graph_.set_origin(origin());

    // An error from here on belongs to the node's first line.
    size_t end = in_.position();
    in_.rewind(start);
    Values given =
        graph_.emit(*prim, std::move(operands), std::move(attributes), std::move(regions));
    if (given.size() != declared.size()) {
      fail(name_of(*prim), " gives ", given.size(), " results, but ", declared.size(),
           " are named");
    }
    for (size_t i = 0; i < given.size(); ++i) {
      const auto& [name, type] = declared[i];
      if (type && *type != given[i].type()) {
        fail("%", name, " is declared as ", to_string(*type), ", but is ",
             to_string(given[i].type()));
      }
      define(name, given[i]);
    }
    in_.rewind(end);
  }

  Region region(Prim owner) {
    if (std::ssize(scopes_) > limits::kRegionDepth) {
      fail("regions nest more than ", limits::kRegionDepth, " deep");
    }
    std::vector<std::string> names;
    std::vector<Type> types;
    in_.expect("(");
    parse_list(in_, ")", [&] {
      names.push_back(value_name());
      in_.expect(":");
      types.push_back(terms_.type());
    });
    auto fill = [&](const Values& arguments) {
      scopes_.emplace_back();
      for (size_t i = 0; i < names.size(); ++i) define(names[i], arguments[i]);
      in_.expect("{");
      while (!in_.accept_word("yield")) {
        if (in_.sees("}")) in_.expected("'yield'");
        node();
      }
      Values yielded = values();
      in_.expect("}");
      scopes_.pop_back();
      return yielded;
    };
    return graph_.build_region(
        types, fill, owner == Prim::composite ? Graph::Scope::isolated : Graph::Scope::nested);
  }

  Scanner& in_;
  TermParser terms_;
  std::vector<absl::flat_hash_map<std::string, Value>> scopes_;
  Graph graph_;
};

}  // namespace

Graph parse_graph(std::string_view text) {
  Scanner in(text);
  Graph graph;
  try {
    graph = GraphParser(in).parse();
  } catch (const Error& error) {
    throw Error(error.kind(), concat("line ", in.line(), ": ", error.what()));
  }
  verify(graph, Error::Kind::user);
  return graph;
}

}  // namespace tensmith
