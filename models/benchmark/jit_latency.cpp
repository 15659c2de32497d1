// Times the first call of jitted functions of 20 operators: tracing, compiling, loading and
// running.
//   jit_latency NAME     prints the milliseconds of a new process's first function, and of a later
#include <tensmith/tensmith.h>

#include <chrono>
#include <cstdio>
#include <ctime>
#include <map>

namespace {

namespace ts = tensmith;
using ts::Tensor;

constexpr int64_t kWidth = 128;

Tensor pointwise(const Tensor& x, const Tensor& w) {
  const Tensor a = tanh(x * w + 1) * sigmoid(x - w);
  const Tensor b = sqrt(abs(a) + 0.5) / (exp(-x) + 2);
  return where(a > b, sin(a) * b, relu(b - a)) + x;
}

Tensor mlp(const Tensor& x, const Tensor& w) {
  Tensor h = x;
  for (int layer = 0; layer < 3; ++layer) h = h + relu(matmul(h, w) + 0.1) * 0.5;
  return -(log_softmax(matmul(h, w), 1) * x).mean();
}

Tensor transformer(const Tensor& x, const Tensor& w) {
  const Tensor h = layer_norm(x, {kWidth});
  const Tensor scores = matmul(matmul(h, w), linear(h, w).t()) * 0.125;
  const Tensor y = x + matmul(matmul(softmax(scores, 1), h), w);
  const Tensor z = y + linear(gelu(matmul(layer_norm(y, {kWidth}), w)), w);
  return (z - x).square().sum(1).sqrt().mean();
}

}  // namespace

int main(int argc, char** argv) {
  const std::map<std::string, Tensor (*)(const Tensor&, const Tensor&)> functions = {
      {"pointwise", pointwise}, {"mlp", mlp}, {"transformer", transformer}};
  const auto found = argc == 2 ? functions.find(argv[1]) : functions.end();
  if (found == functions.end()) {
    std::fputs("usage: jit_latency pointwise|mlp|transformer\n", stderr);
    return 2;
  }
  const Tensor x = ts::tensor(std::vector(kWidth * kWidth, 0.01F), {kWidth, kWidth});
  for (const char* label : {"first", "later"}) {
    const auto start = std::chrono::steady_clock::now();
    const std::clock_t processor_start = std::clock();
    ts::jit(found->second)(x, x);
    const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
    std::printf("%s %.1f ms, %.1f ms of processor time\n", label, time.count(),
                1e3 * static_cast<double>(std::clock() - processor_start) / CLOCKS_PER_SEC);
  }
}
