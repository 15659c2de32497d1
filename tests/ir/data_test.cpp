// Element types, tensor contents, mapped files and targets.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <fstream>

#include "ir/error.h"
#include "ir/system/mapped_file.h"
#include "ir/target.h"
#include "ir/tensor_data.h"

namespace tensmith {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

TensorData single(DType dtype, Element element) { return TensorData::of(dtype, {}, {&element, 1}); }

uint16_t bits_of(DType dtype, double value) {
  uint16_t bits = 0;
  std::memcpy(&bits, single(dtype, value).bytes.get(), sizeof bits);
  return bits;
}

double value_of(DType dtype, int64_t bits) {
  TensorData data = single(DType::u16, bits);
  data.dtype = dtype;
  return std::get<double>(data.at(0));
}

TEST(Type, Describes) {
  Type type{.dtype = DType::bf16, .shape = {Expr::symbol("batch"), 3, 5}};
  EXPECT_EQ(to_string(type), "bf16[batch, 3, 5]");
  EXPECT_EQ(to_string(type.byte_size()), "30*batch");
  EXPECT_EQ(to_ints(row_major_strides(type.shape)), (Ints{15, 5, 1}));
  EXPECT_EQ(parse_dtype("bool"), DType::boolean);
  EXPECT_EQ(parse_dtype("f64"), DType::f64);
  EXPECT_EQ(parse_dtype("f8"), std::nullopt);
}

TEST(TensorData, IntegersWrap) {
  EXPECT_EQ(single(DType::i8, int64_t{200}).at(0), Element(int64_t{-56}));
  EXPECT_EQ(single(DType::u16, int64_t{-1}).at(0), Element(int64_t{65535}));
  EXPECT_EQ(single(DType::boolean, int64_t{256}).at(0), Element(int64_t{1}));
}

TEST(TensorData, ShortFloatsHaveTheirKnownBits) {
  EXPECT_EQ(bits_of(DType::f16, 1), 0x3c00);
  EXPECT_EQ(bits_of(DType::f16, -0.0), 0x8000);
  EXPECT_EQ(bits_of(DType::f16, 65519), 0x7bff);
  EXPECT_EQ(bits_of(DType::f16, 65520), 0x7c00);
  EXPECT_EQ(bits_of(DType::f16, 1e300), 0x7c00);
  EXPECT_EQ(bits_of(DType::f16, 0x1p-24), 1);
  EXPECT_TRUE(std::isnan(value_of(DType::f16, bits_of(DType::f16, NAN))));
  for (uint32_t bits = 0; bits <= 0x7f80; ++bits) {
    ASSERT_EQ(value_of(DType::bf16, bits), std::bit_cast<float>(bits << 16));
  }
}

TEST(TensorData, ShortFloatsRoundToNearestEven) {
  for (auto [dtype, largest] : {std::pair{DType::f16, 0x7bff}, {DType::bf16, 0x7f7f}}) {
    for (int bits = 0; bits < largest; ++bits) {
      double tie = (value_of(dtype, bits) + value_of(dtype, bits + 1)) / 2;
      ASSERT_EQ(bits_of(dtype, std::nextafter(tie, 0)), bits);
      ASSERT_EQ(bits_of(dtype, tie), bits + (bits % 2));
      ASSERT_EQ(bits_of(dtype, std::nextafter(tie, INFINITY)), bits + 1);
    }
  }
}

TEST(TensorData, RefusesImpossibleSizes) {
  constexpr int64_t huge = int64_t{1} << 31;
  EXPECT_THAT([] { TensorData::zeros(DType::f32, {huge, huge}); },
              ThrowsMessage<Error>(HasSubstr("too large")));
  EXPECT_THAT([] { TensorData::zeros(DType::f32, {-1}); },
              ThrowsMessage<Error>(HasSubstr("negative")));
  EXPECT_EQ(TensorData::zeros(DType::f32, {huge, huge, huge, 0}).byte_size(), 0);
}

TEST(MappedFile, MapsRegularFilesAlone) {
  std::filesystem::path folder = concat(testing::TempDir(), "mapped_file_", getpid());
  std::filesystem::create_directory(folder);
  std::ofstream(folder / "text") << "abc";
  std::ofstream(folder / "empty") << "";
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), S_IRWXU), 0);

  std::shared_ptr<const std::byte> last = MappedFile::open(folder / "text").share(2);
  EXPECT_EQ(*last, std::byte{'c'});
  EXPECT_TRUE(MappedFile::open(folder / "empty").bytes().empty());
  EXPECT_THAT([&] { MappedFile::open(folder); }, ThrowsMessage<Error>(HasSubstr("a folder")));
  EXPECT_THAT([&] { MappedFile::open(folder / "absent"); },
              ThrowsMessage<Error>(HasSubstr("absent': no such file")));
  EXPECT_THAT([&] { MappedFile::open(folder / "pipe"); },
              ThrowsMessage<Error>(HasSubstr("not a regular file")));
  std::filesystem::remove_all(folder);
}

TEST(Target, NativeIsANamedLevel) {
  Target native = find_target("native");
  Target named = find_target(native.name);
  EXPECT_NE(native.name, "native");
  EXPECT_EQ(native.cpu, named.cpu);
  EXPECT_EQ(native.vector_bytes, named.vector_bytes);
  EXPECT_GT(native.l2_bytes, native.l1_bytes);
}

TEST(Target, AnUnknownNameListsTheChoices) {
  EXPECT_THAT([] { find_target("z80"); },
              ThrowsMessage<Error>(HasSubstr("'z80'; the choices are native, x86-64-v2")));
}

}  // namespace
}  // namespace tensmith
