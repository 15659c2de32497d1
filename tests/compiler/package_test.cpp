// Packages through the loader's public interface, and archives too large to write in full.
#include <gmock/gmock.h>
#include <malloc.h>
#include <unistd.h>
#include <zip.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "compiler/compile.h"
#include "compiler/file.h"
#include "compiler/package/zip_layout.h"
#include "ir/error.h"
#include "ir/text.h"
#include "runtime/loader/tensmith_loader.hpp"
#include "runtime/loader/zip.h"

namespace tensmith {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

class Packages : public testing::Test {
 protected:
  Packages() { fs::create_directory(folder); }
  ~Packages() override { fs::remove_all(folder); }

  // Of a model that adds `term` and `term + 1` to two numbers.
  fs::path save(const std::string& name, int term) const {
    const std::string text =
        concat("input %x: f32[2]\n%w = parameter {name = \"w\", data = f32[2] [", term, ", ",
               term + 1, "]}\n%y = add %x, %w\noutput \"y\" = %y");
    compile(parse_graph(text)).save(folder / name);
    return folder / name;
  }

  static float second_sum(loader::Instance& instance) {
    float numbers[] = {0, 100};
    const int64_t size = 2;
    return static_cast<float*>(instance.call({{numbers, TENSMITH_F32, 1, &size}})[0].data)[1];
  }

  static float second_sum(const fs::path& package) {
    loader::Instance instance{loader::Package(package)};
    return second_sum(instance);
  }

  const fs::path folder = fs::temp_directory_path() / concat("tensmith-packages-", getpid());
};

TEST_F(Packages, ThreadsOpenSeveralAndOneTwice) {
  const fs::path paths[] = {save("a.tsm", 1), save("b.tsm", 5)};
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int thread = 0; thread < 4; ++thread) {
    threads.emplace_back([&] {
      std::vector<loader::Instance> open;
      open.reserve(40);
      for (int i = 0; i < 40; ++i) open.emplace_back(loader::Package(paths[i % 2]));
      for (int i = 0; i < 40; ++i) EXPECT_EQ(second_sum(open[i]), i % 2 == 0 ? 102 : 106);
    });
  }
}

TEST_F(Packages, AnOpenOneOutlivesItsFile) {
  const fs::path path = save("m.tsm", 1);
  loader::Instance instance{loader::Package(path)};
  save("m.tsm", 5);
  EXPECT_EQ(second_sum(instance), 102);
  instance = loader::Instance(loader::Package(path));
  fs::remove(path);
  EXPECT_EQ(second_sum(instance), 106);
}

TEST_F(Packages, OpeningAndClosingLeaksNothing) {
  const fs::path path = save("m.tsm", 1);
  const fs::path truncated = folder / "truncated.tsm";
  fs::copy_file(path, truncated);
  fs::resize_file(truncated, 3 * kHugePageBytes + 1);
  const auto cycle = [&](int times) {
    while (times-- > 0) {
      EXPECT_EQ(second_sum(path), 102);
      EXPECT_THROW(loader::Package{truncated}, loader::Error);
      EXPECT_THROW(loader::Package(path, {.target = "none"}), loader::Error);
    }
  };
  const auto mappings_and_descriptors = [] {
    std::ifstream maps("/proc/self/maps");
    int64_t mappings = 0;
    for (std::string line; std::getline(maps, line);) {
      const bool is_reserved = line.find("---p") != std::string::npos;
      mappings += is_reserved || line.find("tensmith") != std::string::npos ? 1 : 0;
    }
    return std::pair(mappings, std::distance(fs::directory_iterator("/proc/self/fd"), {}));
  };
  cycle(20);
  const auto before = mappings_and_descriptors();
  const size_t heap = mallinfo2().uordblks;
  constexpr int kCycles = 300;
  cycle(kCycles);
  EXPECT_LT(mallinfo2().uordblks, heap + (kCycles * 16));  // less than malloc's smallest block
  EXPECT_EQ(mappings_and_descriptors(), before);
}

TEST_F(Packages, WeightsAreCheckedOnRequest) {
  const fs::path path = save("m.tsm", 1);
  EXPECT_NO_THROW(loader::Package(path, {.check_weights = 1}));
  const float weights[] = {1, 2};
  const size_t place = ReadableMapping(File::open(path))
                           .bytes()
                           .rfind({reinterpret_cast<const char*>(weights), sizeof weights});
  std::fstream(path).seekp(static_cast<int64_t>(place)).put(1);
  EXPECT_EQ(second_sum(path), 102);
  EXPECT_THAT([&] { return loader::Package(path, {.check_weights = 1}); },
              testing::ThrowsMessage<loader::Error>(HasSubstr("block 0 of its weights")));
}

TEST_F(Packages, ArgumentsAreChecked) {
  const fs::path path = save("m.tsm", 1);
  TensmithPackage* package = nullptr;
  const auto refusal = [&](const char* file, const TensmithPackageOptions* options) {
    TensmithError error = {};
    const TensmithStatus status = tensmith_package_open(file, options, &package, &error);
    EXPECT_EQ(status == TENSMITH_OK, package != nullptr);
    tensmith_package_close(package);
    return std::string(error.message);
  };
  EXPECT_THAT(refusal(nullptr, nullptr), HasSubstr("is null"));
  EXPECT_THAT(refusal(folder.c_str(), nullptr), HasSubstr("not a regular file"));
  EXPECT_THAT(refusal(save("m.so", 1).c_str(), nullptr), HasSubstr("is not a package"));
  std::ofstream(folder / "empty").close();
  EXPECT_THAT(refusal((folder / "empty").c_str(), nullptr), HasSubstr("is empty"));
  EXPECT_EQ(tensmith_package_open("", nullptr, &package, nullptr), TENSMITH_FILE_ERROR);

  struct {
    TensmithPackageOptions known;
    int64_t later;
  } options = {};
  EXPECT_THAT(refusal(path.c_str(), &options.known), HasSubstr("set the `size`"));
  options.known.size = sizeof options;
  EXPECT_EQ(refusal(path.c_str(), &options.known), "");
  options.later = 1;
  EXPECT_THAT(refusal(path.c_str(), &options.known), HasSubstr("newer than this loader"));
  options.known = {.size = sizeof(size_t), .target = "beyond the size"};
  EXPECT_EQ(refusal(path.c_str(), &options.known), "");
}

TEST(ZipLayout, LibzipAndTheLoaderReadPastFourGigabytes) {
  const std::vector<ZipFile> files = {{"small", 3}, {"large", (int64_t{5} << 30) + 1}, {"far", 7}};
  const ZipLayout layout = lay_out_zip(files, 64);
  const File sparse = File::in_memory("the archive");
  for (const ZipLayout::Record& header : layout.headers) sparse.write(header.offset, header.bytes);
  sparse.write(layout.directory.offset, layout.directory.bytes);

  const std::unique_ptr<zip_t, void (*)(zip_t*)> oracle(
      zip_open(sparse.path().c_str(), ZIP_RDONLY | ZIP_CHECKCONS, nullptr), zip_discard);
  ASSERT_NE(oracle, nullptr);
  const ReadableMapping mapping(sparse);
  using runtime::loader::ZipReader;
  ZipReader reader({std::data(mapping.bytes()), std::ssize(mapping.bytes())});
  ASSERT_EQ(reader.find_directory(), ZipReader::Outcome::found);
  for (size_t i = 0; i < files.size(); ++i) {
    zip_stat_t status;
    ASSERT_EQ(zip_stat(oracle.get(), files[i].name.c_str(), 0, &status), 0);
    EXPECT_EQ(static_cast<int64_t>(status.size), files[i].size);
    ZipReader::File file = {};
    ASSERT_EQ(reader.find(files[i].name.c_str(), file), ZipReader::Outcome::found);
    EXPECT_EQ(file.contents.size, files[i].size);
    EXPECT_EQ(file.contents.data - mapping.bytes().data(), layout.headers[i].end());
    EXPECT_EQ(layout.headers[i].end() % 64, 0);
  }
}

}  // namespace
}  // namespace tensmith
