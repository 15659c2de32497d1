// The header of a safetensors file. What is read must be read alike once it is written again.
#include "runtime/safetensors.h"

#include <algorithm>
#include <string>
#include <vector>

#include "fuzz/target.h"

namespace tensmith::fuzz {
namespace {

using runtime::safetensors::Entry;
using runtime::safetensors::HeaderReader;
using runtime::safetensors::HeaderWriter;

int64_t write(const Entry& entry, char* text) {
  TensmithTensorInfo info{};
  info.name = entry.name;
  info.dtype = entry.dtype;
  info.rank = entry.rank;
  info.sizes = entry.sizes;
  HeaderWriter writer(text);
  writer.add(info, entry.begin, entry.end);
  return writer.finish();
}

void check(const Entry& entry) {
  std::vector<char> text(write(entry, nullptr) + 1);
  HeaderReader reader(text.data(), write(entry, text.data()));
  Entry again{};
  require(
      reader.next(again) && std::string_view(again.name) == entry.name &&
          again.dtype == entry.dtype && again.begin == entry.begin && again.end == entry.end &&
          std::equal(again.sizes, again.sizes + again.rank, entry.sizes, entry.sizes + entry.rank),
      "an entry changed");
  require(!reader.next(again) && reader.is_complete(), "a written header is malformed");
}

}  // namespace

const Syntax kSyntax = Syntax::text;

void read(std::string_view bytes) {
  std::vector<char> text(bytes.size() + 1);
  bytes.copy(text.data(), bytes.size());
  HeaderReader reader(text.data(), std::ssize(bytes));
  for (Entry entry{}; reader.next(entry);) check(entry);
}

}  // namespace tensmith::fuzz
