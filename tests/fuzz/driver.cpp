// Stands in for libFuzzer: `NAME_fuzzer FOLDER COUNT` reads each file of the folder, and then COUNT
// changed ones, the same on every run. The input of a fault stays behind in the file `last-input`.
#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <iterator>
#include <vector>

#include "fuzz/mutations.h"
#include "fuzz/target.h"
#include "tensmith/error.h"

namespace {

constexpr const char* kLastInput = "last-input";

tensmith::fuzz::Random& generator() {
  static tensmith::fuzz::Random random(0);  // NOLINT(bugprone-random-generator-seed)
  return random;
}

void run(const std::vector<uint8_t>& input) {
  static std::ofstream last(kLastInput, std::ios::binary);
  last.seekp(0).write(reinterpret_cast<const char*>(input.data()), std::ssize(input)).flush();
  std::filesystem::resize_file(kLastInput, input.size());
  LLVMFuzzerTestOneInput(input.data(), input.size());
}

bool is_accepted(const std::vector<uint8_t>& input) {
  try {
    tensmith::fuzz::read({reinterpret_cast<const char*>(input.data()), input.size()});
    return true;
  } catch (const tensmith::Error&) {
    return false;
  }
}

}  // namespace

size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t /*room*/) {
  if (size == 0) return 0;
  const size_t at = generator()() % size;
  if (generator()() % 8 == 0) return at;
  data[at] ^= 1U << (generator()() % 8);
  return size;
}

int main(int argc, char** argv) {  // NOLINT(bugprone-exception-escape): a fault, as any other
  if (argc != 3) return 2;
  std::vector<std::vector<uint8_t>> seeds;
  for (const auto& entry : std::filesystem::directory_iterator(argv[1])) {
    std::ifstream file(entry.path(), std::ios::binary);
    seeds.emplace_back(std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>());
  }
  if (seeds.empty()) return 2;
  std::ranges::sort(seeds);
  std::ranges::for_each(seeds, run);
  const size_t accepted = std::ranges::count_if(seeds, is_accepted);
  tensmith::fuzz::require(2 * accepted > seeds.size(),
                          "most seeds are refused, so little is tested");
  const int count = std::stoi(argv[2]);
  for (int i = 0; i < count; ++i) {
    std::vector<uint8_t> input = seeds[i % seeds.size()];
    size_t size = input.size();
    input.resize((2 * size) + 64);
    for (int changes = 1 + (i % 3); changes > 0; --changes) {
      size = LLVMFuzzerCustomMutator(input.data(), size, input.size(), generator()());
    }
    input.resize(size);
    run(input);
  }
  std::cout << seeds.size() + count << " inputs\n";
}
