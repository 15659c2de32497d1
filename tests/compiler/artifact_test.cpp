// The library as a file: what it needs, how it is saved and opened, and what it says of itself.
#include <absl/strings/str_split.h>
#include <elf.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>

#include <csignal>
#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>
#include <sstream>
#include <thread>

#include "compiler/linking/elf_image.h"
#include "compiler/running.h"
#include "ir/builder.h"
#include "ir/interpreter.h"

namespace tensmith {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::UnorderedElementsAre;

constexpr const char* kNegate = R"(
  symbol n in 1..8
  input %x: f32[n]
  %y = neg %x @"negate"
  output "y" = %y)";

constexpr const char* kProduct = R"(
  symbol n
  input %x: f32[n, 2]
  %w = parameter {name = "w", data = f32[2, 2] [1, 2, 3, 4]}
  %y = matmul %x, %w @"head"
  output "y" = %y)";

std::string contents_of(const fs::path& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

std::string section_of(const Artifact& artifact, std::string_view name) {
  return read_section(File::in_memory("the library", bytes_of(artifact)), name).value_or("");
}

class EachTarget : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    const std::string refusal = refusal_of([] { compile_for_target(kNegate); });
    if (refusal.starts_with("this build of tensmith cannot")) GTEST_SKIP() << refusal;
  }
  static Artifact compile_for_target(std::string_view text) {
    return compile_text(text, {.target = GetParam()});
  }
};
INSTANTIATE_TEST_SUITE_P(Artifact, EachTarget,
                         testing::Values("x86-64-v2", "x86-64-v3", "x86-64-v4", "aarch64"));

TEST_P(EachTarget, OneOperatorIsUnder100KB) {
  EXPECT_LT(bytes_of(compile_for_target(kNegate)).size(), 100'000);
  EXPECT_LT(bytes_of(compile_for_target(kProduct)).size(), 100'000);
  constexpr const char* kConvolution = R"(
    symbol n  symbol h in 1..  symbol w in 1..
    input %x: f32[n, 3, h, w]
    %k = parameter {name = "k", data = f32[4, 3, 3, 3]}
    %r = reshape %k {shape = [1, 4, 3, 3, 3]}
    %t = transpose %r {axes = [0, 3, 4, 2, 1]}
    %p = transpose %x {axes = [0, 2, 3, 1]}
    %c = convolution %p, %t {accumulator = f32, dilations = [1, 1], high = [1, 1], low = [1, 1],
                             panel = 0, strides = [1, 1]}
    %y = transpose %c {axes = [0, 3, 1, 2]}
    output "y" = %y)";
  EXPECT_LT(bytes_of(compile_for_target(kConvolution)).size(), 100'000);
}

TEST_P(EachTarget, HoldsTheProductOfTwoParameters) {
  for (const int64_t columns : {3, 12, 64}) {
    std::vector<double> counting(2 * columns);
    std::iota(counting.begin(), counting.end(), 1);
    Graph graph;
    graph.add_output({"y"},
                     prims::matmul(prims::parameter(graph, "a", floats({2, 2}, {1, 2, 3, 4})),
                                   prims::parameter(graph, "b", floats({2, columns}, counting))));
    const TensorData product = interpret(graph, {})[0];
    const std::string_view bytes(reinterpret_cast<const char*>(product.bytes.get()),
                                 product.byte_size());
    const std::string library = bytes_of(compile(graph, {.target = GetParam()}));
    EXPECT_NE(library.find(bytes), std::string::npos) << columns << " columns";
  }
}

TEST_P(EachTarget, NeedsOnlyLibcAndLibmOfGlibc234) {
  const Artifact artifact = compile_for_target(R"(
    input %x: f64[3]
    %a = sin %x  %b = cos %x  %c = pow %a, %b  %d = erf %c  %e = fmod %d, %x  %f = round %e
    output "y" = %f)");
  std::vector<std::string> libraries;
  std::vector<int> versions;
  const std::vector<std::string> names = absl::StrSplit(section_of(artifact, ".dynstr"), '\0');
  for (const std::string& name : names) {
    if (name.starts_with("lib")) libraries.push_back(name);
    if (name.starts_with("GLIBC_2.")) versions.push_back(std::stoi(name.substr(8)));
  }
  EXPECT_THAT(libraries, UnorderedElementsAre("libc.so.6", "libm.so.6"));
  EXPECT_THAT(versions, testing::AllOf(testing::Contains(34), testing::Each(testing::Le(34))));
}

TEST_P(EachTarget, ExportsOnlyTheAbi) {
  const Artifact artifact = compile_for_target(kProduct);
  const std::string names = section_of(artifact, ".dynstr");
  const std::string table = section_of(artifact, ".dynsym");
  std::vector<Elf64_Sym> symbols(table.size() / sizeof(Elf64_Sym));
  std::memcpy(symbols.data(), table.data(), table.size());
  std::vector<std::string> exported;
  for (const Elf64_Sym& symbol : symbols) {
    if (symbol.st_shndx != SHN_UNDEF) exported.emplace_back(&names[symbol.st_name]);
  }
  EXPECT_THAT(exported, UnorderedElementsAre("tensmith_model", "tensmith_attach_weights",
                                             "tensmith_run_preparation"));
}

TEST_P(EachTarget, SameInputGivesSameBytes) {
  EXPECT_TRUE(bytes_of(compile_for_target(kProduct)) == bytes_of(compile_for_target(kProduct)));
}

TEST(Artifact, ReportDescribesTheModel) {
  const auto report = nlohmann::json::parse(compile_text(kProduct).report());
  const auto& entry = report["entries"][0];
  EXPECT_EQ(entry["inputs"].dump(),
            R"([{"dtype":"f32","mutated":false,"name":"x","shape":["n",2]}])");
  EXPECT_EQ(entry["outputs"].dump(), R"([{"dtype":"f32","name":"y","shape":["n",2]}])");
  EXPECT_EQ(report["parameters"][0]["name"], "w");
  std::vector<std::string> launched;
  for (const auto& kernel : report["kernels"]) {
    if (kernel["launches"] == 1) launched.push_back(kernel["name"]);
  }
  EXPECT_THAT(launched, ElementsAre(testing::EndsWith("_head")));
}

TEST(Artifact, NamesAreMereTextInTheHeader) {
  const std::string header = compile_text(R"(
    input %0 "a*/ #error": f32[1]
    input %1 "a.error": f32[1]
    input %2 "count": f32[1]
    output "" = %0)")
                                 .header("3d-net");
  EXPECT_THAT(header, HasSubstr(R"(MODEL_3D_NET_INPUT_A_ERROR = 0, /* a*\x2f #error: f32[1] */)"));
  EXPECT_THAT(header, HasSubstr("MODEL_3D_NET_INPUT_A_ERROR_1 = 1,"));
  EXPECT_THAT(header, HasSubstr("MODEL_3D_NET_INPUT_COUNT_2 = 2,"));
  EXPECT_THAT(header, HasSubstr("MODEL_3D_NET_INPUT_COUNT = 3\n"));
}

TEST(Artifact, ALoadedLibraryIsNeverMistakenForANewOne) {
  Running first(compile_text(kNegate));  // its descriptor is closed, and free for the next
  Running second(compile_text(kProduct));
  EXPECT_EQ(first({floats({1}, {1})}), floats({1}, {-1}));
  EXPECT_EQ(second({floats({1, 2}, {1, 1})}), floats({1, 2}, {4, 6}));
}

TEST(Artifact, ThreadsCompileAtOnce) {
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([] {
      EXPECT_EQ(Running(compile_text(kProduct))({floats({1, 2}, {1, 1})}), floats({1, 2}, {4, 6}));
    });
  }
}

TEST(Artifact, CompilingLeavesSignalHandlersAlone) {
  const auto handlers = [] {
    std::vector<void (*)(int)> found;
    for (const int number : {SIGINT, SIGTERM, SIGSEGV, SIGABRT, SIGPIPE}) {
      found.push_back(std::signal(number, SIG_IGN));
      std::signal(number, found.back());
    }
    return found;
  };
  const auto before = handlers();
  compile_text(kNegate);
  EXPECT_EQ(handlers(), before);
}

class Files : public testing::Test {
 protected:
  void SetUp() override { fs::create_directories(folder); }
  void TearDown() override { fs::remove_all(folder); }

  std::vector<std::string> listing() const {
    std::vector<std::string> names;
    for (const auto& entry : fs::directory_iterator(folder)) {
      names.push_back(entry.path().filename());
    }
    return names;
  }

  fs::path folder = fs::path(testing::TempDir()) / concat("tensmith-files-", getpid());
  fs::path library = folder / "m.so";
  fs::path header = folder / "m.h";
};

TEST_F(Files, SavingReplacesALibraryThatIsInUse) {
  compile_text(kNegate).save(library);
  Running old(Artifact::open(library));
  compile_text(kProduct).save(library);
  EXPECT_THAT(listing(), UnorderedElementsAre("m.so", "m.h"));
  EXPECT_THAT(contents_of(header), HasSubstr("M_INPUT_X = 0, /* x: f32[n, 2] */"));
  EXPECT_EQ(old({floats({1}, {1})}), floats({1}, {-1}));
  EXPECT_EQ(Running(Artifact::open(library))({floats({1, 2}, {1, 0})}), floats({1, 2}, {1, 2}));
}

TEST_F(Files, BadOutputPathsAreRefused) {
  const Artifact artifact = compile_text(kNegate);
  EXPECT_THAT(refusal_of([&] { artifact.save(folder / "no" / "m.so"); }),
              HasSubstr("/no' does not exist"));
  EXPECT_THAT(refusal_of([&] { artifact.save(header); }), HasSubstr("must end in .so"));
  fs::create_directory(header);
  EXPECT_THAT(refusal_of([&] { artifact.save(library); }), HasSubstr("not a regular file"));
  EXPECT_THAT(listing(), ElementsAre("m.h"));
}

TEST_F(Files, TheModelIsNeverOverwritten) {
  for (const fs::path& model : {library, header}) {
    std::ofstream(model) << "model";
    EXPECT_THAT(refusal_of([&] { compile_to_file(model, library); }),
                HasSubstr("the model itself"));
    EXPECT_EQ(contents_of(model), "model");
  }
}

TEST_F(Files, AFailureLeavesExistingFilesIntact) {
  const Artifact artifact = compile_text(kNegate);
  std::ofstream(library) << "old library";
  std::ofstream(header) << "old header";
  EXPECT_THAT(refusal_of([&] { compile_to_file(folder / "missing.onnx", library); }),
              HasSubstr("missing.onnx"));

  // A limit on the size of files stands for a full disk.
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit small{.rlim_cur = 20'000, .rlim_max = limit.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const std::string refusal = refusal_of([&] { artifact.save(library); });
  setrlimit(RLIMIT_FSIZE, &limit);
  std::signal(SIGXFSZ, handler);

  EXPECT_THAT(refusal, HasSubstr("m.so': File too large"));
  EXPECT_EQ(contents_of(library), "old library");
  EXPECT_EQ(contents_of(header), "old header");
  EXPECT_THAT(listing(), UnorderedElementsAre("m.so", "m.h"));
}

TEST_F(Files, OpeningRefusesWhatIsNoWholeArtifact) {
  const auto refusal = [](const fs::path& path) {
    return refusal_of([&] { Artifact::open(path); });
  };
  EXPECT_THAT(refusal(library), HasSubstr("No such file"));
  EXPECT_THAT(refusal(folder), HasSubstr("not a regular file"));
  EXPECT_THAT(refusal("/proc/self/exe"), HasSubstr("not a library compiled by tensmith"));
  compile_text(kNegate).save(library);
  EXPECT_THAT(refusal(header), HasSubstr("not a library compiled by tensmith"));
  fs::resize_file(library, fs::file_size(library) - 1);
  EXPECT_THAT(refusal(library), HasSubstr("is truncated"));
  fs::resize_file(library, 0);
  EXPECT_THAT(refusal(library), HasSubstr("is empty"));
}

TEST_F(Files, TheDumpHasEachStageAndItsTime) {
  compile_text(kProduct, {.dump = folder});
  EXPECT_THAT(listing(), testing::IsSupersetOf({"05-simplify.ir", "host.ll", "times.txt"}));
  EXPECT_THAT(contents_of(folder / "times.txt"), testing::ContainsRegex("link +[0-9.]+ ms"));
}

TEST_F(Files, PassesRunOnText) {
  const fs::path text = folder / "graph.ir";
  std::ofstream(text) << R"(input %x: f32[2]  %dead = exp %x  %y = neg %x  output "y" = %y)";
  EXPECT_THAT(run_passes(text, {}), HasSubstr("exp"));
  EXPECT_THAT(run_passes(text, {"dce"}),
              testing::AllOf(HasSubstr("neg"), testing::Not(HasSubstr("exp"))));
  EXPECT_THAT(refusal_of([&] { run_passes(text, {"nothing"}); }), HasSubstr("unknown pass"));
}

TEST(Progress, AnExceptionCancelsTheCompilation) {
  for (const char* stage : {"simplify", "kernels", "prepare"}) {
    const auto cancel = [&](const Progress& progress) {
      if (progress.stage == stage && (progress.total > 0 || progress.stage == "simplify")) {
        fail("cancelled");
      }
    };
    EXPECT_EQ(refusal_of([&] { compile_text(kProduct, {.progress = cancel}); }), "cancelled");
  }
}

}  // namespace
}  // namespace tensmith
