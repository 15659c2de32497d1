// Trains a small character-level GPT on the Markdown files of a folder, and prints a sample.
//   char_gpt FOLDER [STEPS]
#include <tensmith/tensmith.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <numbers>
#include <set>
#include <sstream>

namespace {

namespace ts = tensmith;
using ts::Tensor;

constexpr int64_t kContext = 64;
constexpr int64_t kWidth = 96;
constexpr int64_t kHeads = 4;
constexpr int64_t kLayers = 3;
constexpr int64_t kBatch = 16;
constexpr double kDropout = 0.1;

struct Linear {
  Tensor weight, bias;
  auto fields() { return std::tie(weight, bias); }

  static Linear make(int64_t inputs, int64_t outputs) {
    return {ts::randn({outputs, inputs}) * 0.02, ts::zeros({outputs})};
  }
  Tensor operator()(const Tensor& x) const { return linear(x, weight, bias); }
};

struct Norm {
  Tensor weight, bias;
  auto fields() { return std::tie(weight, bias); }

  static Norm make() { return {ts::ones({kWidth}), ts::zeros({kWidth})}; }
  Tensor operator()(const Tensor& x) const { return layer_norm(x, {kWidth}, weight, bias); }
};

struct Block {
  Norm before_attention, before_mlp;
  Linear qkv, project, expand, contract;
  auto fields() { return std::tie(before_attention, before_mlp, qkv, project, expand, contract); }

  static Block make() {
    return {Norm::make(),
            Norm::make(),
            Linear::make(kWidth, 3 * kWidth),
            Linear::make(kWidth, kWidth),
            Linear::make(kWidth, 4 * kWidth),
            Linear::make(4 * kWidth, kWidth)};
  }

  Tensor attend(const Tensor& x) const {
    // [3, batch, heads, length, width of a head]
    const Tensor parts = qkv(x).unflatten(-1, {3, kHeads, -1}).permute({2, 0, 3, 1, 4});
    const Tensor heads =
        scaled_dot_product_attention(parts[0], parts[1], parts[2], {}, 0, /*is_causal=*/true);
    return project(heads.transpose(1, 2).flatten(2));
  }

  Tensor operator()(Tensor x, bool training) const {
    x = x + dropout(attend(before_attention(x)), kDropout, training);
    return x + dropout(contract(gelu(expand(before_mlp(x)))), kDropout, training);
  }
};

struct Gpt {
  Tensor tokens, positions;
  std::vector<Block> blocks;
  Norm last;
  auto fields() { return std::tie(tokens, positions, blocks, last); }

  static Gpt make(int64_t vocabulary) {
    Gpt model{ts::randn({vocabulary, kWidth}) * 0.02, ts::randn({kContext, kWidth}) * 0.02,
              std::vector<Block>(kLayers), Norm::make()};
    std::ranges::generate(model.blocks, Block::make);
    return model;
  }

  // From [batch, context] characters to the logits of each one's successor.
  Tensor operator()(const Tensor& text, bool training) const {
    Tensor x = embedding(tokens, text) + positions;
    for (const Block& block : blocks) x = block(x, training);
    return linear(last(x), tokens);
  }
};

// `windows` has one character more than the context.
Tensor loss(const Gpt& model, const Tensor& windows) {
  const Tensor logits = model(windows.slice(1, 0, -1), /*training=*/true);
  return cross_entropy_loss(logits.flatten(0, 1), windows.slice(1, 1).flatten());
}

// Leaves out all but ASCII, so that any sample is valid text.
std::string read_text(const std::filesystem::path& folder) {
  std::set<std::filesystem::path> paths;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() == ".md") paths.insert(entry.path());
  }
  std::ostringstream stream;
  for (const auto& path : paths) stream << std::ifstream(path).rdbuf();
  std::string text = stream.str();
  std::erase_if(text, [](unsigned char c) { return c > '~'; });
  if (std::ssize(text) <= kContext) {
    throw std::runtime_error("'" + folder.string() + "' has too little Markdown to learn from");
  }
  return text;
}

// A short warm-up, and then a cosine.
double learning_rate(int step, int steps) {
  constexpr double kPeak = 3e-3;
  constexpr double kWarmUpSteps = 20;
  const double decay = 0.55 + (0.45 * std::cos(std::numbers::pi * step / steps));
  return kPeak * std::min(1.0, step / kWarmUpSteps) * decay;
}

void train(Gpt& model, const Tensor& corpus, int steps) {
  ts::Optimizer optimizer("adamw", model, {{"betas", {0.9, 0.99}}, {"weight_decay", 0.1}});
  // One compiled function draws a batch, runs both passes, and updates the model in place.
  const auto train_step = ts::jit([&](const Tensor& rate) {
    const Tensor starts = ts::randint(corpus.size(0) - kContext, {kBatch, 1});
    const auto [value, gradients] =
        ts::value_and_grad(loss)(model, corpus[starts + ts::arange(kContext + 1)]);
    optimizer.step(model, ts::clip_grad_norm(gradients, 1.0), rate);
    return value;
  });

  const auto start = std::chrono::steady_clock::now();
  for (int step = 1; step <= steps; ++step) {
    const Tensor value = train_step(ts::tensor(learning_rate(step, steps)));
    if (step != 1 && step % std::max(steps / 10, 1) != 0) continue;
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    std::printf("step %5d  loss %.3f  %6.1f s\n", step, value.item<double>(), time.count());
    std::fflush(stdout);
  }
}

std::string sample(const Gpt& model, Tensor window, const std::string& alphabet) {
  constexpr int kLength = 400;
  constexpr double kTemperature = 0.7;
  const auto next = ts::jit([&] {
    const Tensor logits = model(window.unsqueeze(0), /*training=*/false)[0][-1];
    const Tensor character = multinomial(softmax(logits / kTemperature, 0), 1);
    window.assign(ts::cat({window.slice(0, 1), character}));
    return character;
  });
  std::string text;
  while (text.size() < kLength) text += alphabet[next().item<size_t>()];
  return text;
}

}  // namespace

int main(int argc, char** argv) try {
  const int steps = argc > 2 ? static_cast<int>(std::strtol(argv[2], nullptr, 10)) : 1000;
  if (argc < 2 || argc > 3 || steps < 1) {
    std::fputs("usage: char_gpt FOLDER [STEPS]\n", stderr);
    return 2;
  }
  const std::string text = read_text(argv[1]);
  const std::set<char> characters(text.begin(), text.end());
  const std::string alphabet(characters.begin(), characters.end());
  std::vector<int64_t> codes(text.size());
  std::ranges::transform(text, codes.begin(), [&](char c) { return alphabet.find(c); });
  const Tensor corpus = ts::tensor(codes);
  std::printf("%zu characters, %zu different\n", text.size(), alphabet.size());

  ts::manual_seed(1);
  Gpt model = ts::jit(Gpt::make)(std::ssize(alphabet));
  train(model, corpus, steps);
  std::printf("sample:\n%s\n", sample(model, corpus.slice(0, 0, kContext), alphabet).c_str());
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
