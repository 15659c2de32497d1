#include "codegen/cuda/emission.h"

#include <utility>

#include "codegen/cuda/bodies/scalar.h"
#include "ir/kernel_body.h"

namespace tensmith::cuda {

std::string Emission::parameters() const {
  std::string list;
  for (int i = 0; i < std::ssize(kernel_.buffers); ++i) {
    if (kernel_.buffers[i].local_size) continue;
    const std::string type = storage_type(kernel_.buffers[i].dtype);
    // `__restrict__` would let accesses to a written buffer move across a barrier.
    list += is_written(kernel_, i) ? concat(type, "* b", i, ", ")
                                   : concat("const ", type, "* __restrict__ b", i, ", ");
  }
  for (size_t i = 0; i < kernel_.symbols.size(); ++i) list += concat("i64 s", i, ", ");
  return list + "char* scratch, i64* fault, i64 turn";
}

void Emission::launch(const Grid& grid, absl::FunctionRef<void(Writer&)> lines) {
  if (grid.blocks == 0 || grid.turns == 0) return;
  if (grid.shared_bytes > target_.shared_bytes) bug(name_, " needs too much shared memory");
  const std::string function = functions_++ == 0 ? name_ : concat(name_, "_part", functions_);
  const std::string bounds =
      concat(grid.threads, grid.resident_blocks == 0 ? "" : concat(", ", grid.resident_blocks));
  Writer out;
  if (grid.blocks.is_constant()) out.line("// blocks: ", grid.blocks.constant());
  out.block(concat("extern \"C\" __global__ void __launch_bounds__(", bounds, ") ", function, "(",
                   parameters(), ")"),
            [&] {
              for (size_t i = 0; i < kernel_.symbols.size(); ++i) {
                out.bind(kernel_.symbols[i], concat("s", i));
              }
              for (size_t i = 0; i < scratch_.size(); ++i) {
                out.line("auto* b", kernel_.buffers.size() + i, " = reinterpret_cast<",
                         storage_type(scratch_[i].dtype), "*>(scratch + ",
                         out.index(scratch_[i].byte_offset), ");");
              }
              lines(out);
            });
  text_ += "\n" + out.text();
  plan_.launches.push_back({function, grid});
}

void Emission::only_if(const Expr& condition, absl::FunctionRef<void()> add) {
  const size_t first = plan_.launches.size();
  add();
  for (DeviceLaunch& launch : std::span(plan_.launches).subspan(first)) {
    launch.grid.blocks = launch.grid.blocks * condition;
  }
}

int Emission::add_scratch(DType dtype, const Expr& count) {
  scratch_.push_back({dtype, plan_.scratch_bytes});
  plan_.scratch_bytes =
      plan_.scratch_bytes + round_up(count * bytes_of(dtype), target_.cache_line_bytes);
  return static_cast<int>(kernel_.buffers.size() + scratch_.size()) - 1;
}

BlasCall::Matrix Emission::matrix_at(int buffer, const Expr& first_element) const {
  if (buffer < std::ssize(kernel_.buffers)) {
    const DType dtype = kernel_.buffers[buffer].dtype;
    return {.buffer = buffer, .byte_offset = first_element * bytes_of(dtype), .dtype = dtype};
  }
  const auto& [dtype, start] = scratch_.at(buffer - kernel_.buffers.size());
  return {.byte_offset = start + first_element * bytes_of(dtype), .dtype = dtype};
}

void Emission::offer_blas(BlasCall call, absl::FunctionRef<void()> then) {
  std::vector<DeviceLaunch> own = std::exchange(plan_.launches, {});
  then();
  call.then = std::exchange(plan_.launches, std::move(own));
  plan_.blas = std::move(call);
}

}  // namespace tensmith::cuda
