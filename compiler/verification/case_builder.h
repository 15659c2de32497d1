// Makes a new case from parts of an old one, with other sizes or contents if need be.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <functional>

#include "compiler/verification/case.h"

namespace tensmith::verification {

// What changes on the way. An empty function changes nothing.
struct Alterations {
  Substitution symbols;
  std::function<Shape(const Shape&)> shape;
  // Of a parameter or a literal, and of an input.
  std::function<TensorData(Value, const TensorData&)> contents;
};

class CaseBuilder {
 public:
  explicit CaseBuilder(const Case& source, Alterations alterations = {});

  Graph& graph() { return graph_; }
  Value operator()(Value old) const { return copies_.at(old); }
  Values operator()(Values old) const;
  void define(const Values& old, const Values& copies);

  void copy_input(Value old);
  void copy_inputs();
  void add_input(const std::string& name, Value old, const TensorData& contents);
  void copy(const Node& node);
  Values copy_region(const Region& region, const Values& arguments);
  // An update becomes a plain output if its input was not copied.
  void copy_output(size_t position);
  void copy_outputs();

  // A size that no input then tells gets an input of its own. `sizes` has the symbols' values.
  Case finish(const Substitution& sizes = {});

 private:
  Shape altered(Shape shape, bool is_of_tensor) const;
  Attributes altered_attributes(const Node& node) const;

  const Case& source_;
  Alterations alterations_;
  Graph graph_;
  Tensors inputs_;
  absl::flat_hash_map<Value, Value> copies_;
};

// All of it.
Case altered(const Case& source, Alterations alterations);

}  // namespace tensmith::verification
