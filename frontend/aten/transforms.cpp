// The calls that `tensmith.jit` records for grad, vjp, jvp and vmap. Each holds a block, whose
// arguments are the transformed tensors and then what the function closes over.
//
//   tensmith_vjp(block, primals, closure, tape)      gives the block's results
//   tensmith_pullback(tape, a result, cotangents)    gives a gradient for each primal
//   tensmith_jvp(block, primals, closure, tangents)  gives the results, and then their tangents
//   tensmith_vmap(block, mapped, closure, in_turn)   maps the first axes, to first axes
//   tensmith_rule(block, primals, closure, results)  gives the results, with a derivative
//
// The block of a rule takes the results and their cotangents, and gives the primals' gradients.
#include <algorithm>

#include "frontend/aten/block_lowering.h"
#include "ir/builder.h"
#include "ir/lists.h"
#include "ops/derivatives.h"

namespace tensmith::aten {

// A block as a pure function. The new values of the tensors that it writes to are further results.
class BlockLowering::Transformed {
 public:
  Transformed(BlockLowering& outer, const Call& call)
      : outer_(outer),
        tensors_(outer.tensors_),
        given_(outer.meanings(argument(call, 1))),
        closure_(outer.meanings(argument(call, 2))),
        block_(block_of(argument(call, 0), given_.size() + closure_.size())) {}

  Values operator()(const Values& arguments) {
    const Tensors before = tensors_;
    BlockLowering inner(outer_.model_, block_, outer_.graph_, tensors_);
    inner.pullbacks_ = outer_.pullbacks_;
    // Each tensor of the caller's, with the one that stands for it in the block.
    std::vector<std::pair<Tensor, Tensor>> shared;
    shared.reserve(given_.size() + closure_.size());
    for (size_t i = 0; i < given_.size(); ++i) {
      shared.emplace_back(std::get<Tensor>(given_[i]),
                          inner.define_tensor(block_.arguments[i], arguments[i]));
    }
    for (size_t i = 0; i < closure_.size(); ++i) {
      inner.define(block_.arguments[given_.size() + i], closure_[i]);
      const auto* tensor = std::get_if<Tensor>(&closure_[i]);
      if (tensor == nullptr) continue;
      const Tensor base = tensors_.base(*tensor);
      if (std::ranges::none_of(shared, [&](const auto& pair) { return pair.second.id == base.id; }))
        shared.emplace_back(base, base);
    }
    Values old_values;
    for (const auto& [outside, inside] : shared) old_values.push_back(tensors_.read(inside));

    Values results;
    for (const Meaning& result : inner.run()) results.push_back(inner.to_tensor(result));
    for (size_t i = 0; i < shared.size(); ++i) {
      const Value value = tensors_.read(shared[i].second);
      if (value == old_values[i]) continue;
      require_alone(shared[i].first, shared);
      writes_closure_ |= i >= given_.size();
      written_.push_back(shared[i].first);
      results.push_back(value);
    }
    tensors_ = before;
    return results;
  }

  bool writes_closure() const { return writes_closure_; }

  // Makes the writes, and gives the block's own results.
  Values settle(const Values& outputs) {
    const size_t count = outputs.size() - written_.size();
    for (size_t i = 0; i < written_.size(); ++i) tensors_.write(written_[i], outputs[count + i]);
    return part(outputs, 0, count);
  }

 private:
  // Inside the block, an argument has memory of its own, so its aliases would miss the write.
  void require_alone(Tensor written, const std::vector<std::pair<Tensor, Tensor>>& shared) const {
    const auto is_alias = [&](const auto& pair) {
      return tensors_.base(pair.first).id == tensors_.base(written).id;
    };
    if (std::ranges::count_if(shared, is_alias) > 1) {
      fail("a function under grad, vjp, jvp or vmap writes to a tensor that it also reaches as ",
           "another argument or through its closure; clone one of them");
    }
  }

  BlockLowering& outer_;
  Tensors& tensors_;
  Meanings given_, closure_;
  const captured::Block& block_;
  std::vector<Tensor> written_;
  bool writes_closure_ = false;
};

void BlockLowering::lower_vjp(const Call& call) {
  Transformed function(*this, call);
  const autodiff::Pullback pullback = autodiff::vjp(
      [&](const Values& primals) { return function(primals); }, read_all(argument(call, 1)));
  pullbacks_.insert_or_assign(to_integer(number(argument(call, 3))).constant(), pullback);
  define_region_results(call, function.settle(pullback.outputs()));
}

void BlockLowering::lower_pullback(const Call& call) {
  const auto found = pullbacks_.find(to_integer(number(argument(call, 0))).constant());
  if (found == pullbacks_.end()) fail("a pullback is called out of the reach of its vjp");
  const Values given = read_all(argument(call, 2));
  autodiff::Tangents cotangents(given.begin(), given.end());
  cotangents.resize(found->second.outputs().size());
  define_region_results(call, found->second(cotangents));
}

void BlockLowering::lower_jvp(const Call& call) {
  Transformed function(*this, call);
  const Values tangents = read_all(argument(call, 3));
  const autodiff::Dual dual =
      autodiff::jvp([&](const Values& primals) { return function(primals); },
                    read_all(argument(call, 1)), {tangents.begin(), tangents.end()});
  const Values outputs = function.settle(dual.outputs);
  define_region_results(call, joined(outputs, part(dual.tangents, 0, outputs.size())));
}

// The examples of a batch share their random numbers. Those that a loop takes in turn do not.
void BlockLowering::lower_batch(const Call& call) {
  Transformed function(*this, call);
  const auto example = [&](const Values& slices) {
    Values results = function(slices);
    if (function.writes_closure()) {
      fail("a function under vmap writes to a tensor that is not mapped, which every example ",
           "would overwrite; return the new value instead");
    }
    return results;
  };
  Values mapped = read_all(argument(call, 1));
  const Expr count = agree_on_length(mapped);
  const bool in_turn = truth(graph_, number(argument(call, 3))) != Expr(0);
  const std::vector<std::optional<int64_t>> axes(mapped.size(), 0);
  define_region_results(call,
                        function.settle(in_turn ? prims::scan(graph_, count, {}, mapped, example)
                                                : autodiff::vmap(example, mapped, axes)));
}

void BlockLowering::lower_rule(const Call& call) {
  const Values primals = read_all(argument(call, 1));
  const Values results = read_all(argument(call, 3));
  std::vector<Frozen> closure = freeze(argument(call, 2));
  // A rule may use only the inputs, through which higher derivatives then pass.
  Values inputs = joined(primals, results);
  const size_t first_closed = inputs.size();
  for (const Frozen& item : closure) {
    if (const auto* value = std::get_if<Value>(&item)) inputs.push_back(*value);
  }
  const auto forward = [&](const Values& given) {
    return part(given, primals.size(), first_closed);
  };
  const auto rule = [&](const Values& given, const Values& outputs, const Values& cotangents) {
    size_t next = first_closed;
    for (Frozen& item : closure) {
      if (std::holds_alternative<Value>(item)) item = given[next++];
    }
    const Values found = lower_region(argument(call, 0), joined(outputs, cotangents), closure);
    autodiff::Tangents gradients(found.begin(), found.end());
    gradients.resize(given.size());
    return ops::or_zeros(gradients, given);
  };
  define_region_results(call, autodiff::custom_vjp(forward, rule, inputs));
}

}  // namespace tensmith::aten
