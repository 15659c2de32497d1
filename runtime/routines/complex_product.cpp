// The products of the rows of a complex matrix, one row to a task.
// Integers: the length of a row; whether to give the running products and not only the last.
#include "runtime/routines/routine.h"

namespace {

template <class Part>
void multiply_rows(const tensmith::runtime::RoutineArguments& call) {
  const int64_t length = call.integers[0];
  const bool running = call.integers[1] != 0;
  for (int64_t row = call.begin; row < call.end; ++row) {
    const Part* factors = call.buffer<Part>(0) + 2 * row * length;
    Part* products = call.buffer<Part>(1) + 2 * row * (running ? length : 1);
    double real = 1;
    double imaginary = 0;
    const auto store = [&](int64_t position) {
      products[2 * position] = static_cast<Part>(real);
      products[2 * position + 1] = static_cast<Part>(imaginary);
    };
    for (int64_t i = 0; i < length; ++i) {
      const double next = real * factors[2 * i] - imaginary * factors[2 * i + 1];
      imaginary = real * factors[2 * i + 1] + imaginary * factors[2 * i];
      real = next;
      if (running) store(i);
    }
    if (!running) store(0);
  }
}

}  // namespace

TENSMITH_ROUTINE(complex_product_f32) { multiply_rows<float>(call); }
TENSMITH_ROUTINE(complex_product_f64) { multiply_rows<double>(call); }
