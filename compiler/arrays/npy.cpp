#include "compiler/arrays/npy.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>
#include <optional>
#include <utility>

#include "ir/error.h"
#include "ir/limits.h"
#include "runtime/dtypes.h"

namespace tensmith {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kHeaderAlignment = 64;
constexpr size_t kLongestHeader = size_t{1} << 20;

struct Header {
  std::string descr;
  bool fortran_order = false;
  std::vector<int64_t> shape;
};

// The header is a Python literal: {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }
class HeaderParser {
 public:
  HeaderParser(std::string_view text, const std::string& file) : rest_(text), file_(file) {}

  Header parse() {
    std::optional<std::string> descr;
    std::optional<bool> fortran_order;
    std::optional<std::vector<int64_t>> shape;
    expect("{");
    while (!accept("}")) {
      const std::string key = string();
      expect(":");
      if (key == "descr") {
        if (accept("[")) fail("'", file_, "' holds a structured array, which no model takes");
        descr = string();
      } else if (key == "fortran_order") {
        fortran_order = accept("True");
        if (!*fortran_order) expect("False");
      } else if (key == "shape") {
        shape = tuple();
      } else {
        refuse();
      }
      accept(",");
    }
    if (!descr || !fortran_order || !shape) refuse();
    return {*descr, *fortran_order, *shape};
  }

 private:
  [[noreturn]] void refuse() const { fail("the header of '", file_, "' is damaged"); }

  void skip_spaces() {
    while (!rest_.empty() && absl::ascii_isspace(rest_.front())) rest_.remove_prefix(1);
  }

  bool accept(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse();
  }

  std::string string() {
    const bool is_single = accept("'");
    if (!is_single) expect("\"");
    const size_t end = rest_.find(is_single ? '\'' : '"');
    if (end == std::string_view::npos) refuse();
    std::string text(rest_.substr(0, end));
    rest_.remove_prefix(end + 1);
    return text;
  }

  std::vector<int64_t> tuple() {
    std::vector<int64_t> sizes;
    expect("(");
    while (!accept(")")) {
      int64_t size = 0;
      const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), size);
      if (error != std::errc() || size < 0) refuse();
      rest_.remove_prefix(end - rest_.data());
      sizes.push_back(size);
      if (std::ssize(sizes) > limits::kRank) {
        fail("'", file_, "' has more than ", limits::kRank, " axes");
      }
      accept("L");  // as Python 2 wrote
      accept(",");
    }
    return sizes;
  }

  std::string_view rest_;
  const std::string& file_;
};

int32_t dtype_of(const std::string& descr, const std::string& file, int64_t expected) {
  if (descr.starts_with("|O")) fail("'", file, "' holds pickled objects, which are never read");
  int bytes = 0;
  const bool is_plain = descr.size() > 2 && descr.find_first_of("<>|=") == 0 &&
                        absl::SimpleAtoi(descr.substr(2), &bytes);
  // ml_dtypes saves float8_e5m2 as a float of one byte.
  if (is_plain && bytes == 1 && (descr[1] == 'V' || descr[1] == 'f')) {
    if (descr[1] == 'f') return TENSMITH_F8E5M2;
    if (expected >= TENSMITH_F8E4M3FN) return static_cast<int32_t>(expected);
    fail("'", file, "' holds a type of 8 bits or fewer, not ", runtime::dtype_name(expected));
  }
  const int32_t dtype = is_plain ? runtime::find_dtype(descr[1], bytes) : 0;
  if (dtype == 0) fail("'", file, "' has the dtype '", descr, "', which no model takes");
  return dtype;
}

std::string_view as_text(const void* data, size_t bytes) {
  return {static_cast<const char*>(data), bytes};
}

// Leaves the number of the elements' bytes in `left`.
Header take_header(uint64_t& left, const std::string& file,
                   absl::FunctionRef<void(std::span<std::byte>)> fill) {
  const auto take = [&](size_t count) {
    if (left < count) fail("'", file, "' is truncated");
    if (count > kLongestHeader) fail("the header of '", file, "' is damaged");
    std::string bytes(count, '\0');
    fill(std::as_writable_bytes(std::span(bytes)));
    left -= count;
    return bytes;
  };
  if (left == 0) fail("'", file, "' is empty");
  if (!is_npy(take(std::min<uint64_t>(left, kMagic.size())))) {
    fail("'", file, "' is not a .npy file; numpy.save writes one");
  }
  const int version = static_cast<uint8_t>(take(2).front());
  if (version < 1 || version > 3) fail("'", file, "' has the unknown .npy version ", version);
  const std::string field = take(version == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, field.data(), field.size());
  return HeaderParser(take(length), file).parse();
}

}  // namespace

bool is_npy(std::string_view contents) { return contents.starts_with(kMagic); }

Array parse_npy(std::string_view contents, const std::string& name, int64_t expected) {
  return read_npy(contents.size(), name, expected, [&](std::span<std::byte> bytes) {
    contents.remove_prefix(contents.copy(reinterpret_cast<char*>(bytes.data()), bytes.size()));
  });
}

Array read_npy(uint64_t size, const std::string& name, int64_t expected,
               absl::FunctionRef<void(std::span<std::byte>)> fill) {
  const Header header = take_header(size, name, fill);
  const int32_t dtype = dtype_of(header.descr, name, expected);
  const int64_t bytes = count_bytes(dtype, header.shape);
  const std::string type = describe_type(dtype, header.shape);
  if (bytes < 0) fail("'", name, "' has impossible sizes: ", type);
  if (std::cmp_not_equal(bytes, size)) {
    fail("'", name, "' is ", std::cmp_greater(bytes, size) ? "truncated" : "too long", ": ", type,
         " takes ", bytes, " bytes, but ", size, " follow the header");
  }

  Array array(dtype, header.shape, header.fortran_order);
  const std::span<std::byte> elements = array.bytes();
  fill(elements);
  const int64_t width = runtime::part_bytes(dtype);
  for (int64_t at = 0; header.descr.front() == '>' && at < bytes; at += width) {
    std::ranges::reverse(elements.subspan(at, width));
  }
  if (dtype == TENSMITH_BOOL) {
    // NumPy takes any other byte for true as well.
    for (std::byte& element : elements) element = std::min(element, std::byte{1});
  }
  return array;
}

void write_npy(const File& file, const TensmithTensor& tensor) {
  const runtime::DTypeFacts& facts = runtime::facts_of(tensor.dtype);
  const std::span<const int64_t> sizes = sizes_of(tensor);
  std::string header =
      concat("{'descr': '", facts.bytes == 1 ? "|" : "<", std::string(1, facts.kind),
             int{facts.bytes}, "', 'fortran_order': ", tensor.strides != nullptr ? "True" : "False",
             ", 'shape': (", absl::StrJoin(sizes, ", "), sizes.size() == 1 ? "," : "", "), }");
  std::string start = std::string(kMagic) + '\1' + '\0';
  uint16_t length = 0;
  const size_t used = start.size() + sizeof length + header.size() + 1;
  header.append((kHeaderAlignment - (used % kHeaderAlignment)) % kHeaderAlignment, ' ') += '\n';
  if (header.size() > UINT16_MAX) fail("cannot write '", file.name(), "': its rank is too high");
  length = header.size();
  start.append(as_text(&length, sizeof length)).append(header);
  file.write(0, start);
  file.write(std::ssize(start), as_text(tensor.data, count_bytes(tensor.dtype, sizes)));
}

}  // namespace tensmith
