// The fixed parts of the page, which the build puts inside the program.
#pragma once

#include <string_view>

namespace tensmith::tools {

struct PageFiles {
  std::string_view html;  // names the others' places, as in {{style}}
  std::string_view style;
  std::string_view script;
  std::string_view dagre;    // the library that lays graphs out
  std::string_view notices;  // dagre's
};

PageFiles page_files();

}  // namespace tensmith::tools
