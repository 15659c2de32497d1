// Lowers the calls of one block. Calls to registered operators are in block_lowering.cpp; the calls
// that the front end itself gives meaning to, such as sizes and control flow, are in
// intrinsics.cpp.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "frontend/aten/numbers.h"
#include "frontend/aten/tensors.h"
#include "frontend/aten/variants.h"
#include "frontend/lowering.h"

namespace tensmith::aten {

// What a name stands for: None, a tensor or a number.
using Meaning = std::variant<std::monostate, Tensor, Number>;
using Meanings = std::vector<Meaning>;

// An ATen block uses no names but its own; an inner one gets all that it needs as arguments.
class BlockLowering {
 public:
  BlockLowering(const captured::Model& model, const captured::Block& block, Graph& graph,
                Tensors& tensors);

  static bool is_supported(const captured::Call& call);

  void define(const std::string& name, Meaning meaning);
  Tensor define_tensor(const std::string& name, Value value,
                       Tensors::Access access = Tensors::Access::writable);
  Tensor tensor(const std::string& name) const;
  Value to_tensor(const Meaning& meaning);

  // Once the block's arguments are defined, lowers its calls and gives its results.
  Meanings run();

 private:
  using Argument = captured::Argument;
  using Call = captured::Call;
  using Intrinsic = void (BlockLowering::*)(const Call&);

  // The argument at a position or, failing that, under a keyword; None if there is neither.
  static const Argument& argument(const Call& call, size_t position, const char* keyword = "");
  static Argument::List elements(const Argument& argument);  // of a list, or itself alone
  Meaning meaning(const Argument& argument) const;
  Meanings meanings(const Argument& argument) const;
  Tensor tensor(const Argument& argument) const;
  Number number(const Argument& argument) const;
  Exprs integers(const Argument& argument) const;
  const captured::Layout& layout(const std::string& name) const;
  const captured::Layout& layout(const Argument& argument) const;
  void define_results(const Call& call, const Meanings& results);
  void check_type(const std::string& name, Value value) const;

  void lower_call(const Call& call);
  void lower_operator(const Call& call);
  ops::Argument box(const Argument& argument);
  void define_aliases(const Call& call, const ops::Operator& op, const ops::Arguments& arguments,
                      Aliasing aliasing, bool is_in_place, const Values& results);
  void write_results(const Call& call, const Argument::List& targets, const Values& results);

  static Intrinsic find_intrinsic(const std::string& target);
  void lower_size(const Call& call);
  void lower_element_count(const Call& call);
  void lower_stride(const Call& call);
  void lower_offset(const Call& call);
  void lower_item(const Call& call);
  void lower_assertion(const Call& call);
  void lower_range_constraint(const Call& call);
  void lower_metadata_assertion(const Call& call);
  void lower_as_strided(const Call& call);
  void lower_cond(const Call& call);
  void lower_while_loop(const Call& call);
  void lower_scan(const Call& call);
  void lower_grad_mode(const Call& call);
  void lower_autocast(const Call& call);

  // Lowers the block at that position in place, with the later arguments as its own.
  void inline_block(const Call& call, size_t position);
  // The arguments of a control-flow region, which it may not write to.
  using Frozen = std::variant<Value, Number>;
  std::vector<Frozen> freeze(const Argument& list);
  Values read_all(const Argument& list);
  // Lowers a block into the open region. Its arguments are the region's, and then `others`.
  Values lower_region(const Argument& block, const Values& arguments,
                      const std::vector<Frozen>& others);
  void define_region_results(const Call& call, const Values& results);

  const captured::Model& model_;
  const captured::Block& block_;
  Graph& graph_;
  Tensors& tensors_;
  Scopes<Meaning> names_;
};

}  // namespace tensmith::aten
