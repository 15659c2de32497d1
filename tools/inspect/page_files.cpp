#include "tools/inspect/page_files.h"

#include "ir/system/embedded_file.h"

// The build defines the paths.
TENSMITH_EMBED(tensmith_page_html, TENSMITH_PAGE_HTML);
TENSMITH_EMBED(tensmith_page_style, TENSMITH_PAGE_STYLE);
TENSMITH_EMBED(tensmith_page_script, TENSMITH_PAGE_SCRIPT);
TENSMITH_EMBED(tensmith_page_dagre, TENSMITH_PAGE_DAGRE);
TENSMITH_EMBED(tensmith_page_notices, TENSMITH_PAGE_NOTICES);

namespace tensmith::tools {

PageFiles page_files() {
  return {.html = {tensmith_page_html_begin, tensmith_page_html_end},
          .style = {tensmith_page_style_begin, tensmith_page_style_end},
          .script = {tensmith_page_script_begin, tensmith_page_script_end},
          .dagre = {tensmith_page_dagre_begin, tensmith_page_dagre_end},
          .notices = {tensmith_page_notices_begin, tensmith_page_notices_end}};
}

}  // namespace tensmith::tools
