#include "codegen/cpu/host/function.h"

#include <algorithm>
#include <set>

#include "ir/error.h"
#include "ir/input_symbols.h"

namespace tensmith::cpu {
namespace {

// In a message, stands for a number that is known only at run time.
constexpr std::string_view kNumber(&runtime::number_mark, 1);

// For text that comes from the model.
std::string without_marks(std::string text) {
  std::ranges::replace(text, runtime::number_mark, '?');
  return text;
}

std::string location(const OriginRef& origin) {
  return origin == nullptr ? "" : "\n  in " + without_marks(to_string(origin));
}

std::string describe(Bounds bounds) {
  if (bounds.high == Bounds{}.high) return concat("at least ", bounds.low);
  if (bounds.low == Bounds{}.low) return concat("at most ", bounds.high);
  return concat("in ", bounds.low, "..", bounds.high);
}

class FunctionEmitter {
 public:
  FunctionEmitter(HostBuilder& host, StepEmitter& steps)
      : host_(host),
        steps_(steps),
        function_(host.function()),
        ir_(host.ir()),
        sizes_(host.sizes()) {}

  void emit() {
    check_inputs();

    // The model's own conditions on its inputs explain more than a negative workspace would.
    std::vector<const Step*> rest;
    for (const Step& step : function_.steps) {
      const auto* check = std::get_if<Check>(&step.action);
      if (check != nullptr && is_known(check->condition)) {
        emit(*check);
      } else {
        rest.push_back(&step);
      }
    }
    if (std::ranges::count(function_.buffers, Buffer::Home::workspace, &Buffer::home) > 0) {
      host_.set_workspace(
          host_.get_memory(steps_.service("workspace"), {host_.size(function_.workspace_bytes)}));
    }
    for (const Step* step : rest) emit(*step);
  }

 private:
  bool is_known(const Expr& expr) const {
    return std::ranges::all_of(symbols_of(expr),
                               [&](const Expr& symbol) { return sizes_.is_defined(symbol); });
  }

  llvm::Value* is_true(int predicate) {
    return ir_.CreateIsNotNull(ir_.CreateLoad(ir_.getInt8Ty(), steps_.readable(host_, predicate)));
  }

  void define_within_bounds(const Expr& symbol, llvm::Value* value, TensmithStatus status,
                            const std::string& message, const Operands& numbers) {
    const auto [low, high] = symbol.bounds();
    host_.fail_if(ir_.CreateOr(ir_.CreateICmpSLT(value, host_.constants().integer(low)),
                               ir_.CreateICmpSGT(value, host_.constants().integer(high))),
                  status, message, numbers);
    if (!symbol.is_constant()) sizes_.define(symbol, value);
  }

  // Inputs

  std::string input_name(int input) const {
    return concat("input '", without_marks(function_.signature.inputs[input].name), "'");
  }

  std::string has_size(int input, int axis) const {
    return concat(input_name(input), " has size ", kNumber, " on axis ", axis);
  }

  void solve(const SymbolSolution& solution) {
    const auto& [symbol, input, axis, scale, offset] = solution;
    const Expr given = Expr::symbol(concat(kNumber, input, ".", axis));
    llvm::Value* actual = host_.input_size(input, axis);
    llvm::Value* value = nullptr;
    sizes_.in_scope([&] {
      sizes_.define(given, actual);
      value = host_.size(floor_div(given - offset, scale));
    });
    const std::string name = without_marks(symbol.name());
    const Expr& expected = function_.input_types[input].shape[axis];
    const std::string subject = expected == symbol
                                    ? concat(", but ", name)
                                    : concat(", which is ", without_marks(to_string(expected)),
                                             " for ", name, " = ", kNumber, ", but ", name);
    define_within_bounds(
        symbol, value, TENSMITH_INVALID_ARGUMENT,
        concat(has_size(input, axis), subject, " must be ", describe(symbol.bounds())),
        {actual, value});
  }

  void check_inputs() {
    absl::flat_hash_map<Expr, std::string> sources;
    for (const SymbolSolution& solution : solve_input_symbols(function_.input_types)) {
      solve(solution);
      sources[solution.symbol] =
          concat(", from axis ", solution.axis, " of ", input_name(solution.input));
    }
    for (int input = 0; input < std::ssize(function_.input_types); ++input) {
      const Shape& shape = function_.input_types[input].shape;
      for (int axis = 0; axis < std::ssize(shape); ++axis) {
        if (shape[axis].is_constant()) continue;  // the runtime has checked it
        llvm::Value* expected = host_.size(shape[axis]);
        llvm::Value* actual = host_.input_size(input, axis);
        host_.fail_if(ir_.CreateICmpNE(actual, expected), TENSMITH_INVALID_ARGUMENT,
                      concat(has_size(input, axis), ", but ", kNumber, " is expected (",
                             without_marks(to_string(shape[axis])), sources[shape[axis]], ")"),
                      {actual, expected});
      }
    }
  }

  // Steps

  void emit(const Step& step) {
    std::visit([&](const auto& action) { this->emit(action); }, step.action);
  }

  void emit(const Steps& steps) {
    for (const Step& step : steps) emit(step);
  }

  bool is_input(int buffer) const { return function_.buffers[buffer].home == Buffer::Home::input; }

  void emit(const Launch& launch) {
    bool is_final = false;
    for (const int buffer : written_by(launch, host_.kernel_of(launch))) {
      is_final |= is_input(buffer) && saved_.erase(buffer) == 0;
    }
    if (is_final) steps_.commit(host_);
    steps_.launch(host_, launch);
  }

  void emit(const Save& save) {
    const Type& type = function_.buffers[save.to].type;
    host_.call_or_return(
        steps_.service("save"),
        {host_.address(save.input), host_.byte_size(save.input), host_.address(save.places),
         host_.address(save.to), host_.size(type.shape[0]), host_.size(type.shape[1]),
         ir_.getInt64(bit_width(type.dtype) / 8)});
    saved_.insert(save.input);
  }

  void emit(const Allocate& allocate) {
    const Buffer& buffer = function_.buffers[allocate.buffer];
    if (buffer.home == Buffer::Home::arena) {
      host_.set_memory(allocate.buffer, host_.get_memory(steps_.service("arena"),
                                                         {ir_.getInt64(buffer.slot),
                                                          host_.byte_size(allocate.buffer)}));
    } else if (buffer.home == Buffer::Home::output) {
      Operands shape;
      for (const Expr& extent : buffer.type.shape) shape.push_back(host_.size(extent));
      const std::span outputs = function_.signature.outputs;
      const int64_t updates = std::ranges::count_if(
          outputs.first(std::min<size_t>(buffer.slot, outputs.size())),
          [](const Output& output) { return output.updates_input.has_value(); });
      host_.set_memory(allocate.buffer,
                       host_.get_memory("tensmith_host_output",
                                        {ir_.getInt64(buffer.slot - updates), host_.array(shape)}));
    }
  }

  void emit(const Copy& copy) {
    if (is_input(copy.to)) steps_.commit(host_);
    steps_.copy(host_, copy);
  }

  void emit(const Hold& hold) {
    llvm::Value* earlier = hold.earlier ? host_.address(*hold.earlier) : host_.constants().null();
    host_.call_or_return(
        steps_.service("hold"),
        {ir_.getInt64(hold.block), host_.address(hold.handle), earlier, host_.size(hold.kept_bytes),
         host_.address(hold.from), host_.byte_size(hold.from)});
  }

  void emit(const Fetch& fetch) {
    host_.set_memory(fetch.to,
                     host_.get_memory(steps_.service("fetch"),
                                      {host_.address(fetch.handle), host_.byte_size(fetch.to)}));
  }

  void emit(const Bind& bind) {
    llvm::Value* value = ir_.CreateLoad(ir_.getInt64Ty(), steps_.readable(host_, bind.buffer));
    define_within_bounds(bind.symbol, value, TENSMITH_CHECK_FAILED,
                         concat("a size computed from data is ", kNumber, ", but must be ",
                                describe(bind.symbol.bounds()), location(bind.origin)),
                         {value});
  }

  void emit(const Check& check) {
    host_.fail_if(ir_.CreateIsNull(host_.size(check.condition)), TENSMITH_CHECK_FAILED,
                  without_marks(check.message) + location(check.origin));
  }

  void emit(const Branch& branch) {
    llvm::BasicBlock* then = host_.new_block();
    llvm::BasicBlock* otherwise = host_.new_block();
    llvm::BasicBlock* after = host_.new_block();
    ir_.CreateCondBr(is_true(branch.predicate), then, otherwise);
    const auto emit_arm = [&](llvm::BasicBlock* block, const Steps& steps) {
      ir_.SetInsertPoint(block);
      sizes_.in_scope([&] { emit(steps); });
      ir_.CreateBr(after);
    };
    emit_arm(then, branch.then);
    emit_arm(otherwise, branch.otherwise);
    ir_.SetInsertPoint(after);
  }

  void emit(const Loop& loop) {
    llvm::BasicBlock* test = host_.new_block();
    llvm::BasicBlock* body = host_.new_block();
    llvm::BasicBlock* after = host_.new_block();
    llvm::Value* turns = host_.size(loop.turns.value_or(0));
    llvm::BasicBlock* before = ir_.GetInsertBlock();
    ir_.CreateBr(test);
    ir_.SetInsertPoint(test);
    llvm::PHINode* left = ir_.CreatePHI(ir_.getInt64Ty(), 2);
    left->addIncoming(turns, before);
    sizes_.in_scope([&] {
      emit(loop.test);
      ir_.CreateCondBr(loop.turns ? ir_.CreateIsNotNull(left) : is_true(loop.predicate), body,
                       after);
    });
    ir_.SetInsertPoint(body);
    sizes_.in_scope([&] { emit(loop.body); });
    // A turn need not launch anything.
    host_.call_or_return("tensmith_host_poll", {});
    llvm::Value* fewer = ir_.CreateSub(left, ir_.getInt64(1));
    left->addIncoming(fewer, ir_.GetInsertBlock());
    ir_.CreateBr(test);
    ir_.SetInsertPoint(after);
  }

  HostBuilder& host_;
  StepEmitter& steps_;
  const Function& function_;
  llvm::IRBuilder<>& ir_;
  HostSizes& sizes_;
  std::set<int> saved_;  // the inputs whose next write can be undone
};

}  // namespace

llvm::Function* emit_host_function(const std::string& symbol, const Function& function,
                                   const Program& program, StepEmitter& steps,
                                   HostConstants& constants) {
  HostBuilder host(symbol, function, program, constants);
  FunctionEmitter(host, steps).emit();
  return host.finish();
}

}  // namespace tensmith::cpu
