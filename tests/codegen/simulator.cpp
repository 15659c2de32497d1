#include "codegen/simulator.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <ranges>
#include <set>

#include "codegen/kernel_simulator.h"
#include "ir/error.h"
#include "ir/input_symbols.h"

namespace tensmith::testing {
namespace {

Memory memory_of(const TensorData& data) {
  return {const_cast<std::byte*>(data.bytes.get()), static_cast<size_t>(data.byte_size())};
}

Tensors copies_of(const Tensors& tensors) {
  Tensors copies;
  for (const TensorData& tensor : tensors) {
    copies.push_back(TensorData::zeros(tensor.dtype, tensor.sizes));
    std::ranges::copy(memory_of(tensor), memory_of(copies.back()).begin());
  }
  return copies;
}

class FunctionSimulator {
 public:
  FunctionSimulator(const Program& program, const Function& function, const Tensors& stored)
      : program_(program), function_(function), stored_(stored) {}

  Tensors run(const Tensors& inputs) {
    inputs_ = copies_of(inputs);
    for (const auto& [symbol, input, axis, scale, offset] :
         solve_input_symbols(function_.input_types)) {
      const int64_t value = (inputs[input].sizes[axis] - value_of(offset)) / scale;
      sizes_[symbol] = value;
    }
    workspace_.assign(value_of(function_.workspace_bytes), kUnwritten);
    outputs_.resize(function_.output_types.size());
    for (const Step& step : function_.steps) {
      if (!is_committed_ && commits(step)) require_undoable(inputs);
      std::visit(*this, step.action);
    }
    if (!is_committed_) require_undoable(inputs);
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const std::optional<int> input = function_.signature.outputs[i].updates_input;
      if (input) outputs_[i] = inputs_[*input];
    }
    return outputs_;
  }

  void operator()(const Launch& launch) {
    std::vector<Memory> buffers;
    buffers.reserve(launch.buffers.size());
    for (int buffer : launch.buffers) buffers.push_back(memory(buffer));
    Substitution sizes = sizes_;
    for (const auto& [symbol, value] : launch.sizes) sizes[symbol] = value_of(value);
    simulate(program_.kernels[launch.kernel], std::move(buffers), sizes);
  }

  void operator()(const Allocate& allocate) {
    const Buffer& buffer = function_.buffers[allocate.buffer];
    if (buffer.home == Buffer::Home::output) {
      Ints sizes;
      for (const Expr& size : buffer.type.shape) sizes.push_back(value_of(size));
      outputs_[buffer.slot] = TensorData::zeros(buffer.type.dtype, sizes);
      std::ranges::fill(memory(allocate.buffer), kUnwritten);
    } else if (buffer.home == Buffer::Home::arena) {
      arena_[buffer.slot].assign(value_of(buffer.type.byte_size()), kUnwritten);
    }
  }

  void operator()(const Copy& copy) {
    const Memory from = memory(copy.from);
    const Memory to = memory(copy.to);
    if (from.size() != to.size()) bug("a copy joins buffers of different sizes");
    std::ranges::copy(from, to.begin());
  }

  void operator()(const Hold& hold) {
    std::vector<std::byte> bytes;
    if (hold.earlier) bytes = named_by(*hold.earlier);
    bytes.resize(value_of(hold.kept_bytes));
    std::ranges::copy(memory(hold.from), std::back_inserter(bytes));
    arena_[hold.block] = std::move(bytes);
    std::memcpy(memory(hold.handle).data(), &hold.block, sizeof hold.block);
  }

  void operator()(const Fetch& fetch) {
    const std::vector<std::byte>& bytes = fetched_[fetch.to] = named_by(fetch.handle);
    if (std::ssize(bytes) != value_of(function_.buffers[fetch.to].type.byte_size())) {
      fail("a handle names a tensor of another size");
    }
  }

  void operator()(const Save& save) {
    for_each_run(save,
                 [](Memory original, Memory copy) { std::ranges::copy(original, copy.begin()); });
    saves_.push_back(save);
  }

  void operator()(const Bind& bind) {
    int64_t value = 0;
    std::memcpy(&value, memory(bind.buffer).data(), sizeof value);
    const Bounds bounds = bind.symbol.bounds();
    if (value < bounds.low || value > bounds.high) fail("the size ", value, " is out of range");
    sizes_[bind.symbol] = value;
  }

  void operator()(const Check& check) {
    if (value_of(check.condition) == 0) fail(check.message);
  }

  void operator()(const Branch& branch) {
    run_steps(holds(branch.predicate) ? branch.then : branch.otherwise);
  }

  void operator()(const Loop& loop) {
    constexpr int kMaxTrips = 1000;
    for (int trip = 0; trip < kMaxTrips; ++trip) {
      run_steps(loop.test);
      if (loop.turns ? trip == value_of(*loop.turns) : !holds(loop.predicate)) return;
      run_steps(loop.body);
    }
    bug("a loop does not end");
  }

 private:
  void run_steps(const Steps& steps) {
    for (const Step& step : steps) std::visit(*this, step.action);
  }

  void for_each_run(const Save& save, absl::FunctionRef<void(Memory original, Memory copy)> visit) {
    const Type& type = function_.buffers[save.to].type;
    const int64_t width = bit_width(type.dtype) / 8;
    const int64_t bytes = value_of(type.shape[1]) * width;
    const Memory tensor = memory(save.input);
    for (int64_t run = 0; bytes > 0 && run < value_of(type.shape[0]); ++run) {
      int64_t place = 0;
      std::memcpy(&place, &memory(save.places)[run * sizeof place], sizeof place);
      if (place < 0 || (place * width) + bytes > std::ssize(tensor))
        bug("a run lies outside its input");
      visit(tensor.subspan(place * width, bytes), memory(save.to).subspan(run * bytes, bytes));
    }
  }

  // Whether the step writes an input that was not saved for it.
  bool commits(const Step& step) {
    std::vector<int> written;
    if (const auto* save = std::get_if<Save>(&step.action)) awaited_.insert(save->input);
    if (const auto* copy = std::get_if<Copy>(&step.action)) written = {copy->to};
    if (const auto* launch = std::get_if<Launch>(&step.action)) {
      written = written_by(*launch, program_.kernels[launch->kernel]);
    }
    return is_committed_ = std::ranges::any_of(written, [&](int buffer) {
             return function_.buffers[buffer].home == Buffer::Home::input &&
                    awaited_.erase(buffer) == 0;
           });
  }

  // At the last moment at which the call could fail, the saves must give the inputs back.
  void require_undoable(const Tensors& given) {
    const Tensors updated = std::exchange(inputs_, copies_of(inputs_));
    for (const Save& save : std::views::reverse(saves_)) {
      for_each_run(save,
                   [](Memory original, Memory copy) { std::ranges::copy(copy, original.begin()); });
    }
    if (inputs_ != given) bug("a failure would leave an input changed");
    inputs_ = updated;
  }

  int64_t value_of(const Expr& expr) const { return substitute(expr, sizes_).constant(); }
  bool holds(int predicate) { return memory(predicate)[0] != std::byte{0}; }

  const std::vector<std::byte>& named_by(int handle) {
    int block = 0;
    std::memcpy(&block, memory(handle).data(), sizeof block);
    return arena_.at(block);
  }

  Memory memory(int number) {
    const Buffer& buffer = function_.buffers[number];
    const auto part_of = [&](Memory whole, int64_t offset) {
      const int64_t bytes = value_of(buffer.type.byte_size());
      if (offset + bytes > std::ssize(whole)) bug("buffer ", number, " lacks memory");
      return whole.subspan(offset, bytes);
    };
    switch (buffer.home) {
      case Buffer::Home::input:
        return part_of(memory_of(inputs_[buffer.slot]), 0);
      case Buffer::Home::output:
        if (outputs_[buffer.slot].bytes == nullptr && outputs_[buffer.slot].sizes.empty()) {
          bug("output ", buffer.slot, " is used before it has memory");
        }
        return part_of(memory_of(outputs_[buffer.slot]), 0);
      case Buffer::Home::stored:
        return part_of(memory_of(stored_[buffer.slot]), 0);
      case Buffer::Home::workspace:
        return part_of(workspace_, value_of(buffer.offset));
      case Buffer::Home::arena:
        return part_of(arena_[buffer.slot], 0);
      case Buffer::Home::fetched:
        return fetched_.at(number);
      default:
        bug("buffer ", number, " was never placed");
    }
  }

  const Program& program_;
  const Function& function_;
  const Tensors& stored_;
  Tensors inputs_;
  Tensors outputs_;
  Substitution sizes_;
  std::vector<std::byte> workspace_;
  std::map<int, std::vector<std::byte>> arena_;
  std::map<int, std::vector<std::byte>> fetched_;  // by buffer
  std::vector<Save> saves_;
  std::set<int> awaited_;  // inputs that were saved for a write that is still to come
  bool is_committed_ = false;
};

}  // namespace

Tensors simulate(const Program& program, const Tensors& inputs) {
  Tensors stored;
  for (const Stored& tensor : program.stored) stored.push_back(tensor.data);
  for (const auto& [slot, function] : program.preparations) {
    stored[slot] = FunctionSimulator(program, function, stored).run({})[0];
  }
  return FunctionSimulator(program, program.entries[0], stored).run(inputs);
}

}  // namespace tensmith::testing
