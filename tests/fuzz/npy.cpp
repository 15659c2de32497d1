// .npy and .npz files.
#include "compiler/arrays/npy.h"

#include "compiler/arrays/npz.h"
#include "fuzz/archives.h"
#include "fuzz/target.h"

namespace tensmith::fuzz {
namespace {

void check(const Array& array) {
  const TensmithTensor view = array.view();
  require(count_bytes(view.dtype, sizes_of(view)) == std::ssize(array.bytes()), "wrong size");
}

}  // namespace

const Syntax kSyntax = Syntax::text;

void read(std::string_view bytes) {
  const std::string contents = as_archive(bytes);
  const int64_t expected = bytes.size() % 2 == 0 ? TENSMITH_F32 : TENSMITH_I4;
  if (is_npz(contents)) {
    const NpzFile file(contents, "input.npz");
    for (const std::string& name : file.names()) check(file.read(name, expected));
  } else {
    check(parse_npy(bytes, "input.npy", expected));
  }
}

}  // namespace tensmith::fuzz
