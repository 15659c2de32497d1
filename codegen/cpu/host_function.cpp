#include "codegen/cpu/host_function.h"

#include <llvm/ADT/SetVector.h>
#include <llvm/IR/IRBuilder.h>

#include <algorithm>
#include <cstddef>

#include "codegen/cpu/host.h"
#include "codegen/cpu/host_sizes.h"
#include "ir/error.h"
#include "ir/input_symbols.h"
#include "ir/kernel_work.h"
#include "runtime/generated_code.h"

namespace tensmith::cpu {
namespace {

using Operands = std::vector<llvm::Value*>;

// In a message, stands for a number that is known only at run time.
constexpr std::string_view kNumber(&runtime::number_mark, 1);
constexpr size_t kMostNumbers = 2;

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
  FunctionEmitter(const Function& function, const Program& program,
                  std::span<const KernelInterface> kernels, HostConstants& constants)
      : function_(function),
        program_(program),
        kernels_(kernels),
        constants_(constants),
        ir_(constants.module().getContext()),
        sizes_(ir_),
        allocated_(function.buffers.size()) {}

  llvm::Function* emit(const std::string& symbol) {
    auto* type = llvm::FunctionType::get(ir_.getVoidTy(), {ir_.getPtrTy()}, false);
    host_ = llvm::Function::Create(type, llvm::GlobalValue::InternalLinkage, symbol,
                                   constants_.module());
    ir_.SetInsertPoint(new_block());
    exit_ = new_block();
    llvm::IRBuilder<>(exit_).CreateRetVoid();
    words_ = ir_.CreateAlloca(llvm::ArrayType::get(ir_.getInt64Ty(), most_words()));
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
      workspace_ = get_memory("tensmith_host_workspace", {size(function_.workspace_bytes)});
    }
    for (const Step* step : rest) emit(*step);
    ir_.CreateBr(exit_);
    return host_;
  }

 private:
  // Control flow and calls

  llvm::BasicBlock* new_block() { return llvm::BasicBlock::Create(ir_.getContext(), "", host_); }

  llvm::FunctionCallee declare(const std::string& name, llvm::FunctionType* type) {
    llvm::FunctionCallee callee = constants_.module().getOrInsertFunction(name, type);
    llvm::cast<llvm::Function>(callee.getCallee())
        ->setVisibility(llvm::GlobalValue::HiddenVisibility);
    return callee;
  }

  llvm::Value* call_runtime(const std::string& name, llvm::Type* result, Operands operands) {
    operands.insert(operands.begin(), host_->getArg(0));
    std::vector<llvm::Type*> types;
    for (const llvm::Value* operand : operands) types.push_back(operand->getType());
    return ir_.CreateCall(declare(name, llvm::FunctionType::get(result, types, false)), operands);
  }

  void return_if(llvm::Value* condition) {
    llvm::BasicBlock* next = new_block();
    ir_.CreateCondBr(condition, exit_, next);
    ir_.SetInsertPoint(next);
  }

  void fail_if(llvm::Value* condition, TensmithStatus status, const std::string& message,
               const Operands& numbers = {}) {
    llvm::BasicBlock* failure = new_block();
    llvm::BasicBlock* next = new_block();
    ir_.CreateCondBr(condition, failure, next);
    ir_.SetInsertPoint(failure);
    call_runtime("tensmith_host_fail", ir_.getVoidTy(),
                 {ir_.getInt64(status), constants_.text(message), array(numbers),
                  ir_.getInt64(numbers.size())});
    ir_.CreateBr(exit_);
    ir_.SetInsertPoint(next);
  }

  llvm::Value* get_memory(const std::string& source, Operands operands) {
    llvm::Value* memory = call_runtime(source, ir_.getPtrTy(), std::move(operands));
    return_if(ir_.CreateIsNull(memory));
    return memory;
  }

  // Every call that takes an array takes the same one, on the stack.
  llvm::Value* array(const Operands& values, size_t first = 0) {
    const auto word = [&](size_t i) {
      return ir_.CreateConstGEP1_64(ir_.getInt64Ty(), words_, first + i);
    };
    for (size_t i = 0; i < values.size(); ++i) ir_.CreateStore(values[i], word(i));
    return word(0);
  }

  size_t most_words() const {
    size_t most = kMostNumbers;
    for (const Buffer& buffer : function_.buffers) most = std::max(most, buffer.type.shape.size());
    size_t batch = 0;
    for_each_step(function_.steps, [&](const Step& step) {
      if (const auto* launch = std::get_if<Launch>(&step.action)) {
        batch += launch->buffers.size() + program_.kernels[launch->kernel].symbols.size();
        most = std::max(most, batch);
        if (!launch->joins_next) batch = 0;
      }
    });
    return most;
  }

  // Sizes and addresses

  bool is_known(const Expr& expr) const {
    return std::ranges::all_of(symbols_of(expr),
                               [&](const Expr& symbol) { return sizes_.is_defined(symbol); });
  }

  llvm::Value* size(const Expr& expr) {
    llvm::Value* value = sizes_.compute(expr);
    if (llvm::Value* overflow = sizes_.take_overflow()) {
      fail_if(overflow, TENSMITH_INVALID_ARGUMENT,
              "the sizes are too large: a size that follows from them overflows 64 bits");
    }
    return value;
  }

  llvm::Value* load_word(llvm::Type* type, llvm::Value* words, size_t position) {
    return ir_.CreateLoad(type, ir_.CreateConstGEP1_64(type, words, position));
  }

  // An element of one of the frame's arrays of pointers.
  llvm::Value* frame_pointer(size_t field_offset, size_t position) {
    llvm::Type* pointer = ir_.getPtrTy();
    return load_word(pointer, load_word(pointer, host_->getArg(0), field_offset / sizeof(void*)),
                     position);
  }

  llvm::Value* address(int position) {
    const Buffer& buffer = function_.buffers[position];
    switch (buffer.home) {
      case Buffer::Home::input:
        return frame_pointer(offsetof(runtime::Frame, inputs), buffer.slot);
      case Buffer::Home::stored:
        return frame_pointer(offsetof(runtime::Frame, stored), buffer.slot);
      case Buffer::Home::workspace:
        return ir_.CreatePtrAdd(workspace_, size(buffer.offset));
      default:
        if (allocated_[position] == nullptr) bug("buffer ", position, " is used without memory");
        return allocated_[position];
    }
  }

  llvm::Value* is_true(int predicate) {
    return ir_.CreateIsNotNull(ir_.CreateLoad(ir_.getInt8Ty(), address(predicate)));
  }

  void define_within_bounds(const Expr& symbol, llvm::Value* value, TensmithStatus status,
                            const std::string& message, const Operands& numbers) {
    const auto [low, high] = symbol.bounds();
    fail_if(ir_.CreateOr(ir_.CreateICmpSLT(value, constants_.integer(low)),
                         ir_.CreateICmpSGT(value, constants_.integer(high))),
            status, message, numbers);
    if (!symbol.is_constant()) sizes_.define(symbol, value);
  }

  // Inputs

  llvm::Value* input_size(int input, int axis) {
    return load_word(ir_.getInt64Ty(), frame_pointer(offsetof(runtime::Frame, input_sizes), input),
                     axis);
  }

  std::string input_name(int input) const {
    return concat("input '", without_marks(function_.signature.inputs[input].name), "'");
  }

  std::string has_size(int input, int axis) const {
    return concat(input_name(input), " has size ", kNumber, " on axis ", axis);
  }

  void solve(const SymbolSolution& solution) {
    const auto& [symbol, input, axis, scale, offset] = solution;
    const Expr given = Expr::symbol(concat(kNumber, input, ".", axis));
    llvm::Value* actual = input_size(input, axis);
    llvm::Value* value = nullptr;
    sizes_.in_scope([&] {
      sizes_.define(given, actual);
      value = size(floor_div(given - offset, scale));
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
        llvm::Value* expected = size(shape[axis]);
        llvm::Value* actual = input_size(input, axis);
        fail_if(ir_.CreateICmpNE(actual, expected), TENSMITH_INVALID_ARGUMENT,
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

  llvm::Constant* descriptor_of(const Launch& launch) {
    llvm::SetVector<llvm::Constant*> nodes;
    for (const OriginRef& origin : launch.origins) {
      if (origin != nullptr) nodes.insert(constants_.text(origin->node));
    }
    Words faults;
    for (const OriginRef& origin : launch.faults) {
      faults.push_back(constants_.text(origin == nullptr ? "" : to_string(origin)));
    }
    static_assert(sizeof(runtime::LaunchDescriptor) == 4 * sizeof(int64_t));
    return constants_.table(
        {constants_.text(kernels_[launch.kernel].symbol), constants_.integer(std::ssize(nodes)),
         constants_.table({nodes.begin(), nodes.end()}), constants_.table(faults)});
  }

  bool is_input(int buffer) const { return function_.buffers[buffer].home == Buffer::Home::input; }

  bool writes_input(const Launch& launch) const {
    return std::ranges::any_of(written_by(launch, program_.kernels[launch.kernel]),
                               [&](int buffer) { return is_input(buffer); });
  }

  void commit() { call_runtime("tensmith_host_commit", ir_.getVoidTy(), {}); }

  void emit(const Launch& launch) {
    if (writes_input(launch)) commit();
    const KernelInterface& kernel = kernels_[launch.kernel];
    const auto of_kernel = [&](const Expr& expr) { return size(substitute(expr, launch.sizes)); };
    Operands arguments;
    for (const int buffer : launch.buffers) arguments.push_back(address(buffer));
    for (const Expr& symbol : program_.kernels[launch.kernel].symbols) {
      arguments.push_back(of_kernel(symbol));
    }
    llvm::Value* tasks = of_kernel(kernel.tasks);
    llvm::Value* scratch_bytes = of_kernel(kernel.scratch_bytes);
    llvm::Value* cycles = of_kernel(kernel.cycles);
    const KernelWork& work =
        work_.try_emplace(launch.kernel, program_.kernels[launch.kernel]).first->second;
    Exprs buffer_bytes;
    for (const int buffer : launch.buffers) {
      buffer_bytes.push_back(function_.buffers[buffer].type.byte_size());
    }
    llvm::Value* flops = of_kernel(work.flops());
    llvm::Value* bytes = size(work.bytes(buffer_bytes, launch.sizes));
    llvm::Value* code = declare(kernel.symbol, host_->getFunctionType()).getCallee();
    return_if(ir_.CreateIsNotNull(call_runtime(
        "tensmith_host_launch", ir_.getInt64Ty(),
        {code, array(arguments, waiting_words_), tasks, scratch_bytes, cycles,
         descriptor_of(launch), flops, bytes, ir_.getInt64(launch.joins_next ? 1 : 0)})));
    waiting_words_ = launch.joins_next ? waiting_words_ + arguments.size() : 0;
  }

  void emit(const Allocate& allocate) {
    const Buffer& buffer = function_.buffers[allocate.buffer];
    if (buffer.home == Buffer::Home::arena) {
      allocated_[allocate.buffer] = get_memory(
          "tensmith_host_arena", {ir_.getInt64(buffer.slot), size(buffer.type.byte_size())});
    } else if (buffer.home == Buffer::Home::output) {
      Operands shape;
      for (const Expr& extent : buffer.type.shape) shape.push_back(size(extent));
      const std::span outputs = function_.signature.outputs;
      const int64_t updates = std::ranges::count_if(
          outputs.first(std::min<size_t>(buffer.slot, outputs.size())),
          [](const Output& output) { return output.updates_input.has_value(); });
      allocated_[allocate.buffer] =
          get_memory("tensmith_host_output", {ir_.getInt64(buffer.slot - updates), array(shape)});
    }
  }

  void emit(const Copy& copy) {
    if (is_input(copy.to)) commit();
    llvm::Value* to = address(copy.to);
    llvm::Value* from = address(copy.from);
    llvm::Value* bytes = size(function_.buffers[copy.from].type.byte_size());
    ir_.CreateMemMove(to, llvm::Align(1), from, llvm::Align(1), bytes);
  }

  void emit(const Hold& hold) {
    llvm::Value* earlier =
        hold.earlier ? address(*hold.earlier) : llvm::ConstantPointerNull::get(ir_.getPtrTy());
    return_if(ir_.CreateIsNotNull(call_runtime(
        "tensmith_host_hold", ir_.getInt64Ty(),
        {ir_.getInt64(hold.block), address(hold.handle), earlier, size(hold.kept_bytes),
         address(hold.from), size(function_.buffers[hold.from].type.byte_size())})));
  }

  void emit(const Fetch& fetch) {
    allocated_[fetch.to] =
        get_memory("tensmith_host_fetch",
                   {address(fetch.handle), size(function_.buffers[fetch.to].type.byte_size())});
  }

  void emit(const Bind& bind) {
    llvm::Value* value = ir_.CreateLoad(ir_.getInt64Ty(), address(bind.buffer));
    define_within_bounds(bind.symbol, value, TENSMITH_CHECK_FAILED,
                         concat("a size computed from data is ", kNumber, ", but must be ",
                                describe(bind.symbol.bounds()), location(bind.origin)),
                         {value});
  }

  void emit(const Check& check) {
    fail_if(ir_.CreateIsNull(size(check.condition)), TENSMITH_CHECK_FAILED,
            without_marks(check.message) + location(check.origin));
  }

  void emit(const Branch& branch) {
    llvm::BasicBlock* then = new_block();
    llvm::BasicBlock* otherwise = new_block();
    llvm::BasicBlock* after = new_block();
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
    llvm::BasicBlock* test = new_block();
    llvm::BasicBlock* body = new_block();
    llvm::BasicBlock* after = new_block();
    ir_.CreateBr(test);
    ir_.SetInsertPoint(test);
    sizes_.in_scope([&] {
      emit(loop.test);
      ir_.CreateCondBr(is_true(loop.predicate), body, after);
    });
    ir_.SetInsertPoint(body);
    sizes_.in_scope([&] { emit(loop.body); });
    // A turn need not launch anything.
    return_if(ir_.CreateIsNotNull(call_runtime("tensmith_host_poll", ir_.getInt64Ty(), {})));
    ir_.CreateBr(test);
    ir_.SetInsertPoint(after);
  }

  const Function& function_;
  const Program& program_;
  std::span<const KernelInterface> kernels_;
  HostConstants& constants_;
  llvm::IRBuilder<> ir_;
  HostSizes sizes_;
  absl::flat_hash_map<int, KernelWork> work_;  // by kernel
  Operands allocated_;  // by buffer: the memory of an output or an arena block
  llvm::Function* host_ = nullptr;
  llvm::BasicBlock* exit_ = nullptr;
  llvm::Value* words_ = nullptr;
  size_t waiting_words_ = 0;  // the arguments of launches that may not have run yet
  llvm::Value* workspace_ = nullptr;
};

}  // namespace

llvm::Function* emit_host_function(const std::string& symbol, const Function& function,
                                   const Program& program, std::span<const KernelInterface> kernels,
                                   HostConstants& constants) {
  return FunctionEmitter(function, program, kernels, constants).emit(symbol);
}

}  // namespace tensmith::cpu
