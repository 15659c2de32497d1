#include "codegen/cpu/bodies/frame.h"

#include "ir/kernel_body.h"

namespace tensmith::cpu {
namespace {

constexpr int64_t kScratchAlignment = 64;

}  // namespace

Frame::Frame(mlir::ModuleOp module, const Kernel& kernel, const Target& target, std::string symbol)
    : target(target),
      b(module, /*converts_halves=*/target.has_fma),  // every level with FMA has that too
      indices(b),
      symbol_(std::move(symbol)) {
  const mlir::Type pointer = b.pointer_type();
  const mlir::Type word = b.ops().getI64Type();
  const Vals arguments = b.open_function(symbol_, {pointer, word, word, pointer, pointer, word});
  arguments_ = arguments[0];
  begin_ = arguments[1];
  end_ = arguments[2];
  scratch_ = arguments[3];
  fault_ = arguments[4];
  resumes_ = arguments[5];

  int64_t next = 0;
  const auto argument = [&](mlir::Type type) {
    return b.load(b.advance(arguments[0], word, b.integer(next++)), {.element = type});
  };
  for (int buffer = 0; buffer < std::ssize(kernel.buffers); ++buffer) {
    if (kernel.buffers[buffer].local_size) continue;
    buffers_.push_back({.pointer = argument(pointer), .read_only = !is_written(kernel, buffer)});
  }
  for (const Expr& size : kernel.symbols) indices.bind(size, argument(word));
  for (const KernelBuffer& buffer : kernel.buffers) {
    if (buffer.local_size) add_scratch(buffer.dtype, *buffer.local_size);
  }
}

int Frame::add_scratch(DType dtype, const Expr& elements) {
  buffers_.push_back({b.advance(scratch_, b.ops().getI8Type(), indices.value_of(scratch_bytes_))});
  scratch_bytes_ =
      scratch_bytes_ + round_up(Type{dtype, {elements}}.byte_size(), kScratchAlignment);
  return static_cast<int>(buffers_.size()) - 1;
}

void Frame::once_per_thread(absl::FunctionRef<void()> fill) {
  b.when(resumes_ == b.integer(0), fill);
}

void Frame::report_fault(int number, Val index, Val limit) {
  int64_t field = 0;
  for (const Val& value : {b.integer(number + 1), index, limit}) {
    b.store(b.advance(fault_, value.type(), b.integer(field++)), value);
  }
}

KernelInterface Frame::run_tasks(const Shape& shape, const Expr& cycles,
                                 absl::FunctionRef<void(const Exprs&)> task,
                                 absl::FunctionRef<void()> after) {
  const Expr tasks = product(shape);
  b.fold(begin_, end_, {}, [&](Val number, const Vals&) {
    task(indices.point_at(indices.counter_for(number, tasks), shape));
    return Vals();
  });
  after();
  b.close_function();
  return {.symbol = symbol_, .tasks = tasks, .scratch_bytes = scratch_bytes_, .cycles = cycles};
}

KernelInterface Frame::run_routine(const RoutineCall& call) {
  const mlir::Type word = b.ops().getI64Type();
  const auto stored = [&](const Vals& words) {
    const Val memory = pointer_to(add_scratch(DType::i64, std::ssize(words)));
    for (int64_t i = 0; i < std::ssize(words); ++i)
      b.store(b.advance(memory, word, b.integer(i)), words[i]);
    return memory;
  };
  Vals integers;
  for (const Expr& integer : call.integers) integers.push_back(indices.value_of(integer));
  const Val scratch = pointer_to(add_scratch(DType::u8, call.scratch));
  // The fields of `RoutineArguments`.
  const Val fields =
      stored({arguments_, stored(integers), begin_, end_, scratch, b.integer(target.vector_bytes)});
  b.call("tensmith_routine_" + call.name, {fields});
  b.close_function();
  return {.symbol = symbol_,
          .tasks = call.tasks,
          .scratch_bytes = scratch_bytes_,
          .cycles = call.cycles};
}

}  // namespace tensmith::cpu
