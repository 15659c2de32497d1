// The text form of the core graph. What is read must be read again once it is printed.
#include "ir/text.h"

#include "fuzz/target.h"
#include "ir/error.h"

namespace tensmith::fuzz {

const Syntax kSyntax = Syntax::text;

void read(std::string_view bytes) {
  const std::string printed = to_string(parse_graph(bytes), {.weights = false});
  try {
    parse_graph(printed);
  } catch (const Error& error) {
    require(false, concat("a printed graph is refused: ", error.what()));
  }
}

}  // namespace tensmith::fuzz
