#include "frontend/aten/lower.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "frontend/aten/block_lowering.h"
#include "frontend/lowering.h"
#include "ir/builder.h"

namespace tensmith::aten {
namespace {

using Names = absl::flat_hash_set<std::string>;

class ModelLowering {
 public:
  // `state` names the stored tensors that are lowered as state.
  ModelLowering(const captured::Model& model, const Names& state)
      : model_(model), body_(model, model.body, graph_, tensors_) {
    add_inputs(state);
    bind_integer_inputs();
    for (const captured::Guard& guard : model.guards) {
      prims::check(graph_, guard.condition, guard.message);
    }
    const Meanings results = body_.run();
    for (size_t i = 0; i < results.size(); ++i) {
      graph_.add_output({model.output_names.at(i)}, body_.to_tensor(results[i]));
    }
    apply_mutations();
    for (int i = 0; i < std::ssize(inputs_); ++i) {
      if (!tensors_.is_written(inputs_[i])) continue;
      graph_.add_output({graph_.signature().inputs[i].name, i}, tensors_.read(inputs_[i]));
    }
  }

  Names written_stored() const {
    Names written;
    for (const captured::Stored& stored : model_.body.stored) {
      if (!tensors_.is_written(body_.tensor(stored.name))) continue;
      if (!stored.overlaps.empty()) {
        fail(model_.file_name, " writes to '", stored.state_name, "', which shares memory with '",
             stored.overlaps, "'; clone one of them before exporting");
      }
      written.insert(stored.name);
    }
    return written;
  }

  Graph take_graph() { return std::move(graph_); }

 private:
  void add_inputs(const Names& state) {
    const std::vector<std::string>& arguments = model_.body.arguments;
    for (size_t i = 0; i < arguments.size(); ++i) {
      const Value input = graph_.add_input({arguments[i]}, model_.input_types[i]);
      inputs_.push_back(body_.define_tensor(arguments[i], input, Tensors::Access::lasting));
    }
    for (const captured::Stored& stored : model_.body.stored) {
      if (!state.contains(stored.name)) continue;
      const bool is_taken = std::ranges::find(arguments, stored.state_name) != arguments.end();
      const std::string name = is_taken ? "self." + stored.state_name : stored.state_name;
      const Value input = graph_.add_input({name, stored.data}, stored.data.type());
      inputs_.push_back(body_.define_tensor(stored.name, input, Tensors::Access::lasting));
    }
    for (const captured::Stored& stored : model_.body.stored) {
      if (!state.contains(stored.name))
        body_.define_tensor(stored.name, lower_stored(graph_, stored), Tensors::Access::lasting);
    }
  }

  void bind_integer_inputs() {
    absl::flat_hash_set<Expr> defined;
    for (const Type& type : model_.input_types) {
      for (const Expr& size : type.shape) {
        for (const Expr& symbol : symbols_of(size)) defined.insert(symbol);
      }
    }
    for (const auto& [name, integer] : model_.integer_inputs) {
      const Value input = tensors_.read(body_.tensor(name));
      if (integer.kind() == Expr::Kind::symbol && defined.insert(integer).second) {
        graph_.emit(Prim::bind, {input}, {{"symbol", integer}});
      } else {
        prims::check(graph_, is_equal(prims::bind(input, {}), integer),
                     concat("the input '", name, "' must equal ", to_string(integer)));
      }
      body_.define(name, Number(integer));
    }
  }

  // All at once, since the new value of one tensor may be the old value of another.
  void apply_mutations() {
    Values values;
    for (const captured::Mutation& mutation : model_.mutations) {
      values.push_back(tensors_.read(body_.tensor(mutation.value)));
    }
    for (size_t i = 0; i < values.size(); ++i) {
      tensors_.write(body_.tensor(model_.mutations[i].target), values[i]);
    }
  }

  const captured::Model& model_;
  Graph graph_;
  Tensors tensors_;
  BlockLowering body_;
  std::vector<Tensor> inputs_;
};

}  // namespace

std::vector<std::string> supported_targets() { return BlockLowering::supported_targets(); }

bool is_supported(const std::string& target) {
  return BlockLowering::is_supported({.target = target});
}

Graph lower(const captured::Model& model) {
  require_supported(model, [&](const captured::Call& call) {
    return model.user_functions.contains(call.target) || BlockLowering::is_supported(call);
  });
  // Only lowering tells which stored tensors are written, so a model with state is lowered twice.
  ModelLowering stateless(model, {});
  const Names state = stateless.written_stored();
  return state.empty() ? stateless.take_graph() : ModelLowering(model, state).take_graph();
}

}  // namespace tensmith::aten
