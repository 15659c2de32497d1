// The core graph: pure, typed SSA over the primitives, with symbolic sizes and no strides.
// Nodes never change once emitted; a pass builds a new graph (see rewrite.h).
#pragma once

#include <absl/functional/function_ref.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/attributes.h"
#include "ir/primitive.h"
#include "ir/signature.h"

namespace tensmith {

class Graph;
struct Node;

// Where a node came from. Errors, profiles and kernel names use it.
struct Origin {
  std::string node;    // the node's name in the model file
  std::string detail;  // such as a module path and a source line; may be empty
};
using OriginRef = std::shared_ptr<const Origin>;  // null when unknown

std::string to_string(const OriginRef& origin);  // "node 'conv1' (layer1.0, model.py:12)"

// One result of a node. `==` is identity; the elementwise comparison is `eq`.
struct Value {
  const Node* node = nullptr;
  int index = 0;

  const Type& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int64_t rank() const { return type().rank(); }
  Expr size(int64_t axis) const;  // a negative axis counts from the end
  Graph& graph() const;

  bool operator==(const Value&) const = default;
  template <class State>
  friend State AbslHashValue(State state, const Value& value) {
    return State::combine(std::move(state), value.node, value.index);
  }
};
using Values = std::vector<Value>;

struct Region {
  Values arguments;                // the results of one `arguments` node
  std::vector<const Node*> nodes;  // each after its operands, and after the `bind` of its symbols
  Values results;
};

// What `emit` found out about a node's result. Ask through known_values.h.
struct KnownValues {
  std::optional<Element> splat;
  std::optional<Exprs> elements;
};

struct Node {
  Prim prim = Prim::arguments;
  Values operands;
  Attributes attributes;
  std::vector<Region> regions;
  std::vector<Type> types;
  OriginRef origin;
  Graph* graph = nullptr;
  int id = 0;  // dense within the graph, in order of emission
  KnownValues known;

  Value result(int index = 0) const { return {this, index}; }
  Values results() const;
};

// The values of enclosing regions that a node's regions use, each once, in a repeatable order.
Values captured_values(const Node& node);

std::vector<Type> types_of(const Values& values);

// Movable; values and nodes stay valid across a move.
class Graph {
 public:
  Graph();
  Graph(Graph&& other) noexcept;
  Graph& operator=(Graph&& other) noexcept;
  ~Graph();

  // The body's arguments and results match the signature's inputs and outputs, one to one.
  const Region& body() const;
  const Signature& signature() const;
  int node_count() const;  // above every node's id

  Value add_input(Input input, Type type);  // moves the types of the earlier inputs
  void add_output(Output output, Value value);

  // Appends a node to the open region, after applying its type rule, and returns its results.
  // An equal node in scope is reused, a view that changes nothing gives its operand, and small
  // integer tensors are computed symbolically; so the results may belong to another primitive.
  // A parameter is placed in the body, whichever region is open.
  Values emit(Prim prim, Values operands, Attributes attributes = {},
              std::vector<Region> regions = {});

  // Opens a region, lets `fill` emit into it and name its results, and closes it.
  // An isolated region, as a composite needs, reuses no node of the enclosing ones.
  // If a loop's region draws, it gets one more argument, hidden from `fill`: the iteration, i64[].
  enum class Scope : uint8_t { nested, isolated, loop };
  Region build_region(const std::vector<Type>& arguments,
                      absl::FunctionRef<Values(const Values&)> fill, Scope scope = Scope::nested);
  bool in_region() const;  // false while the body is the open region

  // What tells one draw of random numbers from every other in a call. These are ordinary values,
  // so a copy of the nodes that use them draws the same numbers again.
  struct Draw {
    int64_t number = 0;
    Values iterations;  // of the open loops, outermost first
  };
  Draw next_draw();

  // The origin of the nodes emitted from now on.
  void set_origin(OriginRef origin);
  const OriginRef& origin() const;

  // A symbol whose name is new to this graph, for `bind`.
  Expr fresh_symbol(Bounds bounds);
  // Keeps `fresh_symbol` and `next_draw` clear of the other graph's, before its nodes are copied
  // here.
  void reserve_symbols_of(const Graph& other);
  // The symbol with these bounds that a `bind` in scope already gives the scalar's value.
  std::optional<Expr> bound_symbol(Value scalar, Bounds bounds) const;

 private:
  struct State;
  Values append(Node node);

  std::unique_ptr<State> state_;
};

inline const Type& Value::type() const { return node->types[index]; }
inline Graph& Value::graph() const { return *node->graph; }

}  // namespace tensmith
