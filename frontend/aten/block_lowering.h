// Lowers the calls of one block. block_lowering.cpp keeps the names and hands each call on: to
// operator_calls.cpp or, if the front end itself gives it meaning, to intrinsics.cpp,
// higher_order.cpp or transforms.cpp.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <map>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "frontend/aten/numbers.h"
#include "frontend/aten/tensors.h"
#include "frontend/aten/variants.h"
#include "frontend/lowering.h"
#include "passes/autodiff/autodiff.h"

namespace tensmith::aten {

// What a name stands for: None, a tensor or a number.
using Meaning = std::variant<std::monostate, Tensor, Number>;
using Meanings = std::vector<Meaning>;

// PyTorch leaves `torch.vmap` in the graph as calls with this prefix.
inline constexpr std::string_view kFunctorch = "torch._functorch.predispatch.";

// An ATen block uses no names but its own; an inner one gets all that it needs as arguments.
class BlockLowering {
 public:
  BlockLowering(const captured::Model& model, const captured::Block& block, Graph& graph,
                Tensors& tensors);

  static bool is_supported(const captured::Call& call);
  static std::vector<std::string> supported_targets();  // but for the in-place and out= forms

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

  using Reads = absl::flat_hash_map<std::string, int>;  // how often each name is read
  static Reads count_reads(std::span<const Call> calls);

  // The argument at a position or, failing that, under a keyword; None if there is neither.
  static const Argument& argument(const Call& call, size_t position, const char* keyword = "");
  static Argument::List elements(const Argument& argument);  // of a list, or itself alone
  Meaning meaning(const Argument& argument) const;
  Meanings meanings(const Argument& argument) const;
  Tensor tensor(const Argument& argument) const;
  Number number(const Argument& argument) const;
  Exprs integers(const Argument& argument) const;
  const captured::Layout* find_layout(const std::string& name) const;  // null if none is recorded
  const captured::Layout& layout(const std::string& name) const;
  const captured::Layout& layout(const Argument& argument) const;
  static void require_result_count(const Call& call, size_t count);
  void define_results(const Call& call, const Meanings& results);
  Tensor add_result(const Call& call, size_t position, Value value);  // with memory of its own
  void check_type(const std::string& name, Value value) const;

  void lower_calls(std::span<const Call> calls);
  void lower_call(const Call& call);

  // operator_calls.cpp
  void lower_operator(const Call& call);
  void lower_for_each(const Call& call);
  void lower_backward(const Call& call);
  void lower_user_function(const Call& call, const captured::UserFunction& function);
  ops::Argument box(const Argument& argument);
  std::pair<ops::Arguments, ops::Keywords> box_all(const Call& call,
                                                   const std::vector<std::string>& left_out = {});
  void define_new_tensors(const Call& call, const ops::Schema& schema, const Values& results);
  void define_aliases(const Call& call, const ops::Operator& op, const ops::Arguments& arguments,
                      Aliasing aliasing, bool is_in_place, const Values& results);
  void write_results(const Call& call, const Argument::List& targets, bool is_in_place,
                     const Values& results);

  // intrinsics.cpp
  static const std::map<std::string, Intrinsic>& intrinsics();
  void note_for_assertions(const Call& call);
  void lower_size(const Call& call);
  void lower_element_count(const Call& call);
  void lower_stride(const Call& call);
  void lower_offset(const Call& call);
  void lower_contiguity(const Call& call);
  void lower_item(const Call& call);
  void lower_assertion(const Call& call);
  void lower_range_constraint(const Call& call);
  void lower_metadata_assertion(const Call& call);
  void lower_as_strided(const Call& call);
  void lower_as_strided_scatter(const Call& call);
  void lower_resize(const Call& call);
  Tensor add_view_of_base(const Argument& self, View view);
  View restrided(const Argument& self, Shape sizes, Exprs strides, const Argument& given);

  // higher_order.cpp
  void lower_cond(const Call& call);
  void lower_while_loop(const Call& call);
  void lower_scan(const Call& call);
  void lower_map(const Call& call);
  void lower_associative_scan(const Call& call);
  // From the call that opens a `torch.vmap` to the one that closes it. Gives their number.
  size_t lower_vmap(std::span<const Call> calls);
  void lower_subgraph(const Call& call);
  void lower_grad_mode(const Call& call);
  void lower_autocast(const Call& call);
  static const captured::Block& block_of(const Argument& argument, size_t argument_count);
  static Expr agree_on_length(Values& stacked);  // gives them one length along their first axis
  // Lowers the block at that position in place, on those arguments.
  void inline_block(const Call& call, size_t position, const Argument::List& given);
  // The arguments of a control-flow region, which it may not write to.
  using Frozen = std::variant<Value, Number>;
  std::vector<Frozen> freeze(const Argument& list);
  std::vector<Type> types_of_chosen_branch(const Call& call, Value predicate,
                                           const std::vector<Frozen>& operands);
  Values read_all(const Argument& list);
  // Lowers a block into the open region. Its arguments are the region's, and then `others`.
  Values lower_region(const Argument& block, const Values& arguments,
                      const std::vector<Frozen>& others);
  void define_region_results(const Call& call, const Values& results);

  // transforms.cpp
  class Transformed;
  void lower_vjp(const Call& call);
  void lower_pullback(const Call& call);
  void lower_jvp(const Call& call);
  void lower_batch(const Call& call);
  void lower_rule(const Call& call);

  const captured::Model& model_;
  const captured::Block& block_;
  Graph& graph_;
  Tensors& tensors_;
  Scopes<Meaning> names_;
  Reads reads_;
  Reads sign_tests_;  // those of the reads that only ask whether a number is at least 0
  std::vector<const Call*> suppressions_;  // the calls of nms
  std::optional<DType> autocast_;          // the lower precision, inside an enabled autocast region
  std::map<int64_t, autodiff::Pullback> pullbacks_;  // of the vjp calls in reach, by number
};

}  // namespace tensmith::aten
