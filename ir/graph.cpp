#include "ir/graph.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/hash/hash.h>

#include <algorithm>
#include <bit>
#include <deque>
#include <utility>

#include "ir/element.h"
#include "ir/error.h"
#include "ir/limits.h"
#include "ir/symbolic_fold.h"
#include "ir/type_rules.h"

namespace tensmith {
namespace {

// The attribute that alone tells two nodes of this primitive apart, or nothing when all do.
std::string_view identifying_attribute(Prim prim) {
  if (prim == Prim::parameter) return "name";
  return prim == Prim::check ? "condition" : "";
}

size_t hash_of(const Attribute& attribute) {
  if (const auto* number = std::get_if<double>(&attribute)) {
    return absl::HashOf(std::bit_cast<uint64_t>(*number));
  }
  if (const auto* text = std::get_if<std::string>(&attribute)) return absl::HashOf(*text);
  if (const auto* dtype = std::get_if<DType>(&attribute)) return absl::HashOf(*dtype);
  if (const auto* data = std::get_if<TensorData>(&attribute)) {
    // The two ends of a large tensor tell it apart well enough, and leave the rest unread.
    constexpr size_t kSampleBytes = 2048;
    std::string_view bytes(reinterpret_cast<const char*>(data->bytes.get()), data->byte_size());
    size_t sample = std::min(bytes.size(), kSampleBytes);
    return absl::HashOf(data->sizes, bytes.substr(0, sample), bytes.substr(bytes.size() - sample));
  }
  size_t hash = 0;
  for (const Expr& expr : exprs_in(attribute)) hash = absl::HashOf(hash, expr);
  return hash;
}

struct NodeHash {
  size_t operator()(const Node* node) const {
    size_t hash = 0;
    bool ordered = !has_trait(node->prim, trait::commutative);
    for (Value operand : node->operands) {
      hash = ordered ? absl::HashOf(hash, operand) : hash + absl::HashOf(operand);
    }
    std::string_view only = identifying_attribute(node->prim);
    for (const auto& [name, attribute] : node->attributes.entries()) {
      if (only.empty() || name == only) hash = absl::HashOf(hash, hash_of(attribute));
    }
    return absl::HashOf(hash, node->prim);
  }
};

struct NodeEqual {
  bool operator()(const Node* a, const Node* b) const {
    if (a->prim != b->prim) return false;
    if (std::string_view only = identifying_attribute(a->prim); !only.empty()) {
      return *a->attributes.find(only) == *b->attributes.find(only);
    }
    if (has_trait(a->prim, trait::commutative)) {
      return std::ranges::is_permutation(a->operands, b->operands);
    }
    return a->operands == b->operands && a->attributes == b->attributes;
  }
};

struct OpenRegion {
  Region region;
  bool isolated = true;
  std::optional<Value> iteration;  // of a loop
  bool draws = false;
  absl::flat_hash_set<const Node*, NodeHash, NodeEqual> reusable;
  absl::flat_hash_map<Value, Exprs> symbols_of_scalar;
};

// Gives equal nodes equal attributes.
void complete_attributes(Node& node) {
  Attributes& attributes = node.attributes;
  if (node.prim == Prim::constant && is_float(attributes.dtype("dtype"))) {
    Element rounded = convert_element(attributes.element("value"), attributes.dtype("dtype"));
    attributes.set("value", std::get<double>(rounded));
  }
  if (has_trait(node.prim, trait::contraction) && !node.operands.empty()) {
    if (attributes.find("panel") == nullptr) attributes.set("panel", Expr(0));
    if (attributes.find("accumulator") == nullptr) {
      attributes.set("accumulator", compute_type(node.operands[0].dtype()));
    }
  }
}

bool gives_its_operand(const Node& node) {
  if (node.operands.empty() || node.types.size() != 1 || node.types[0] != node.operands[0].type()) {
    return false;
  }
  auto all_are = [&](std::string_view name, int64_t value) {
    return std::ranges::all_of(node.attributes.exprs(name),
                               [&](const Expr& item) { return item == value; });
  };
  switch (node.prim) {
    case Prim::convert:
    case Prim::reshape:
    case Prim::broadcast:
    case Prim::window:
    case Prim::pad:
      return true;
    case Prim::transpose:
      return std::ranges::is_sorted(node.attributes.ints("axes"));
    case Prim::slice:
      return all_are("starts", 0) && all_are("steps", 1);
    case Prim::cat:
      return node.operands.size() == 1;
    default:
      return has_trait(node.prim, trait::reduction) && node.attributes.exprs("axes").empty();
  }
}

// Makes one reshape or transpose out of two in a row.
void compose_views(Node& node) {
  if (node.prim != Prim::reshape && node.prim != Prim::transpose) return;
  const Node& inner = *node.operands[0].node;
  if (inner.prim != node.prim) return;
  node.operands = inner.operands;
  if (node.prim == Prim::transpose) {
    Exprs axes;
    for (int64_t axis : node.attributes.ints("axes")) {
      axes.push_back(inner.attributes.exprs("axes")[axis]);
    }
    node.attributes.set("axes", std::move(axes));
  }
}

// A broadcast, and a view of a constant or an iota, say more to later stages than a table would.
bool is_better_as_table(const Node& node) {
  if (node.prim == Prim::sizes) return true;
  if (!has_trait(node.prim, trait::view)) return !has_trait(node.prim, trait::source);
  Prim source = node.operands[0].node->prim;
  return node.prim != Prim::broadcast && (source == Prim::sizes || source == Prim::literal);
}

void turn_into_table(Node& node, const Exprs& elements) {
  const Type& type = node.types[0];
  node.operands.clear();
  if (type.rank() == 0 && elements[0].is_constant()) {
    node.prim = Prim::constant;
    node.attributes = {{"dtype", type.dtype}, {"value", elements[0]}};
  } else {
    node.prim = Prim::sizes;
    node.attributes = {{"dtype", type.dtype}, {"shape", type.shape}, {"values", elements}};
  }
}

void collect_captures(const Region& region, absl::flat_hash_set<Value>& seen, Values& captured) {
  auto use = [&](const Values& values) {
    for (Value value : values) {
      if (seen.insert(value).second) captured.push_back(value);
    }
  };
  seen.insert(region.arguments.begin(), region.arguments.end());
  for (const Node* node : region.nodes) {
    use(node->operands);
    for (const Region& inner : node->regions) collect_captures(inner, seen, captured);
    for (Value result : node->results()) seen.insert(result);
  }
  use(region.results);
}

}  // namespace

std::string to_string(const OriginRef& origin) {
  if (origin == nullptr) return "a node of unknown origin";
  if (origin->detail.empty()) return concat("node '", origin->node, "'");
  return concat("node '", origin->node, "' (", origin->detail, ")");
}

Expr Value::size(int64_t axis) const {
  if (axis < -rank() || axis >= rank()) fail(to_string(type()), " has no axis ", axis);
  return shape()[axis < 0 ? axis + rank() : axis];
}

Values Node::results() const {
  Values values(types.size());
  for (int i = 0; i < std::ssize(values); ++i) values[i] = result(i);
  return values;
}

Values captured_values(const Node& node) {
  absl::flat_hash_set<Value> seen;
  Values captured;
  for (const Region& region : node.regions) collect_captures(region, seen, captured);
  return captured;
}

std::vector<Type> types_of(const Values& values) {
  std::vector<Type> types;
  types.reserve(values.size());
  for (Value value : values) types.push_back(value.type());
  return types;
}

struct Graph::State {
  std::deque<Node> nodes;       // the first holds the body's arguments
  std::deque<OpenRegion> open;  // from the body to the innermost
  Signature signature;
  OriginRef origin;
  absl::flat_hash_set<std::string> symbol_names;
  int next_symbol = 0;
  int64_t draws = 0;

  Node& store(Node node, Graph* graph) {
    if (std::ssize(nodes) >= limits::kGraphNodes) {
      fail("the model needs more than ", limits::kGraphNodes, " primitive operations");
    }
    node.origin = origin;
    node.graph = graph;
    node.id = static_cast<int>(nodes.size());
    return nodes.emplace_back(std::move(node));
  }

  // The outermost open region whose values the innermost may use.
  size_t first_visible() const {
    size_t depth = open.size() - 1;
    while (!open[depth].isolated) --depth;
    return depth;
  }
};

Graph::Graph() : state_(std::make_unique<State>()) {
  state_->store({}, this);
  state_->open.emplace_back();
}

Graph::Graph(Graph&& other) noexcept { *this = std::move(other); }

Graph& Graph::operator=(Graph&& other) noexcept {
  state_ = std::move(other.state_);
  if (state_ != nullptr) {
    for (Node& node : state_->nodes) node.graph = this;
  }
  return *this;
}

Graph::~Graph() = default;

const Region& Graph::body() const { return state_->open.front().region; }

const Signature& Graph::signature() const { return state_->signature; }

int Graph::node_count() const { return static_cast<int>(state_->nodes.size()); }

Value Graph::add_input(Input input, Type type) {
  require_valid(type);
  for (const Expr& size : type.shape) {
    for (const Expr& symbol : symbols_of(size)) state_->symbol_names.insert(symbol.name());
  }
  Node& arguments = state_->nodes.front();
  Value value = arguments.result(static_cast<int>(arguments.types.size()));
  arguments.types.push_back(std::move(type));
  state_->signature.inputs.push_back(std::move(input));
  state_->open.front().region.arguments.push_back(value);
  return value;
}

void Graph::add_output(Output output, Value value) {
  if (value.node == nullptr || value.node->graph != this) {
    bug("the output '", output.name, "' is not a value of this graph");
  }
  state_->signature.outputs.push_back(std::move(output));
  state_->open.front().region.results.push_back(value);
}

Values Graph::emit(Prim prim, Values operands, Attributes attributes, std::vector<Region> regions) {
  for (Value operand : operands) {
    if (operand.node == nullptr || operand.node->graph != this) {
      bug("an operand of ", name_of(prim), " is not a value of this graph");
    }
  }
  Node node{.prim = prim,
            .operands = std::move(operands),
            .attributes = std::move(attributes),
            .regions = std::move(regions)};
  complete_attributes(node);
  node.types = infer_types(node);
  if (prim == Prim::check && node.attributes.expr("condition").bounds().low > 0) return {};
  compose_views(node);
  if (gives_its_operand(node)) return {node.operands[0]};
  if ((prim == Prim::real || prim == Prim::imag) && node.operands[0].node->prim == Prim::complex) {
    return {node.operands[0].node->operands[prim == Prim::real ? 0 : 1]};
  }

  Folded folded = fold_symbolically(node);
  if (folded.condition != 1) {
    emit(Prim::check, {},
         {{"condition", folded.condition},
          {"message", std::string("a size does not fit in a 32-bit integer")}});
  }
  if (folded.known.elements && is_better_as_table(node)) {
    turn_into_table(node, *folded.known.elements);
  }
  node.known = std::move(folded.known);
  return append(std::move(node));
}

Values Graph::append(Node node) {
  size_t first = state_->first_visible();
  bool reusable = node.regions.empty();
  for (size_t depth = first; reusable && depth < state_->open.size(); ++depth) {
    const auto& candidates = state_->open[depth].reusable;
    auto found = candidates.find(&node);
    if (found == candidates.end()) continue;
    if (node.prim == Prim::parameter && (*found)->attributes != node.attributes) {
      fail("two different parameters are named '", node.attributes.text("name"), "'");
    }
    return (*found)->results();
  }
  const Node& stored = state_->store(std::move(node), this);
  OpenRegion& home = stored.prim == Prim::parameter ? state_->open[first] : state_->open.back();
  home.region.nodes.push_back(&stored);
  if (reusable) home.reusable.insert(&stored);
  if (stored.prim == Prim::bind) {
    const Expr& symbol = stored.attributes.expr("symbol");
    state_->symbol_names.insert(symbol.name());
    home.symbols_of_scalar[stored.operands[0]].push_back(symbol);
  }
  return stored.results();
}

Region Graph::build_region(const std::vector<Type>& arguments,
                           absl::FunctionRef<Values(const Values&)> fill, Scope scope) {
  for (const Type& type : arguments) require_valid(type);
  Node& node = state_->store({.types = arguments}, this);
  Values values = node.results();
  OpenRegion& open = state_->open.emplace_back();
  open.isolated = scope == Scope::isolated;
  if (scope == Scope::loop) {
    node.types.push_back({DType::i64, {}});
    open.iteration = node.results().back();
  }
  try {
    values = fill(values);
  } catch (...) {
    state_->open.pop_back();
    throw;
  }
  if (open.iteration && !open.draws) node.types.pop_back();
  Region region = std::move(open.region);
  state_->open.pop_back();
  region.arguments = node.results();
  region.results = std::move(values);
  return region;
}

bool Graph::in_region() const { return state_->open.size() > 1; }

Graph::Draw Graph::next_draw() {
  Draw draw{.number = state_->draws++};
  for (OpenRegion& open : state_->open) {
    if (open.isolated && !draw.iterations.empty()) {
      fail("cannot draw random numbers in a composite inside a loop; pass them in as an operand");
    }
    open.draws = true;
    if (open.iteration) draw.iterations.push_back(*open.iteration);
  }
  return draw;
}

void Graph::set_origin(OriginRef origin) { state_->origin = std::move(origin); }

const OriginRef& Graph::origin() const { return state_->origin; }

Expr Graph::fresh_symbol(Bounds bounds) {
  while (true) {
    std::string name = concat("_n", state_->next_symbol++);
    if (state_->symbol_names.insert(name).second) return Expr::symbol(name, bounds);
  }
}

void Graph::reserve_symbols_of(const Graph& other) {
  state_->symbol_names.insert(other.state_->symbol_names.begin(), other.state_->symbol_names.end());
  state_->draws = std::max(state_->draws, other.state_->draws);
}

std::optional<Expr> Graph::bound_symbol(Value scalar, Bounds bounds) const {
  for (size_t depth = state_->first_visible(); depth < state_->open.size(); ++depth) {
    const auto& known = state_->open[depth].symbols_of_scalar;
    auto found = known.find(scalar);
    if (found == known.end()) continue;
    for (const Expr& symbol : found->second) {
      if (symbol.bounds() == bounds) return symbol;
    }
  }
  return std::nullopt;
}

}  // namespace tensmith
