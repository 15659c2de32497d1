# Debian's python3-xstatic-dagre has the library that lays out the page's graphs.
find_path(TENSMITH_DAGRE dagre.min.js REQUIRED
          PATHS /usr/lib/python3/dist-packages PATH_SUFFIXES xstatic/pkg/dagre/data)

# Its minified form lacks the notices, which are the comments of the other that claim a copyright.
set(notices ${CMAKE_CURRENT_BINARY_DIR}/notices.txt)
file(READ ${TENSMITH_DAGRE}/dagre.js rest)
set(text "")
string(FIND "${rest}" "Copyright" claim)
while(claim GREATER -1)
  string(SUBSTRING "${rest}" 0 ${claim} before)
  string(FIND "${before}" "/*" start REVERSE)
  string(SUBSTRING "${rest}" ${start} -1 rest)
  string(FIND "${rest}" "*/" length)
  string(SUBSTRING "${rest}" 0 ${length} comment)
  string(APPEND text "${comment}*/\n")
  string(SUBSTRING "${rest}" ${length} -1 rest)
  string(FIND "${rest}" "Copyright" claim)
endwhile()
file(CONFIGURE OUTPUT ${notices} CONTENT "@text@" @ONLY)
install(FILES ${notices} DESTINATION tensmith/licenses/dagre COMPONENT python)

# The page's scripts share one scope, in this order.
set(page ${CMAKE_CURRENT_SOURCE_DIR}/page)
set(scripts elements.js sizes.js model.js layout.js graph_pane.js graphs.js findings.js roofline.js
            summary.js kernels.js memory.js code.js details.js main.js)
list(TRANSFORM scripts PREPEND ${page}/)
set(script ${CMAKE_CURRENT_BINARY_DIR}/page.js)
add_custom_command(OUTPUT ${script} COMMAND ${CMAKE_COMMAND} -E cat ${scripts} > ${script}
                   DEPENDS ${scripts})
add_custom_target(tensmith_page_script DEPENDS ${script})
add_dependencies(tensmith_tools tensmith_page_script)

target_sources(tensmith_tools PRIVATE command.cpp page.cpp page_files.cpp)
set(embedded SOURCE page_files.cpp TARGET_DIRECTORY tensmith_tools)
set_property(${embedded} PROPERTY COMPILE_DEFINITIONS
  TENSMITH_PAGE_HTML="${page}/page.html"
  TENSMITH_PAGE_STYLE="${page}/page.css"
  TENSMITH_PAGE_SCRIPT="${script}"
  TENSMITH_PAGE_DAGRE="${TENSMITH_DAGRE}/dagre.min.js"
  TENSMITH_PAGE_NOTICES="${notices}")
set_property(${embedded} PROPERTY OBJECT_DEPENDS
  ${page}/page.html ${page}/page.css ${script} ${TENSMITH_DAGRE}/dagre.min.js ${notices})
set_property(${embedded} PROPERTY SKIP_PRECOMPILE_HEADERS ON)
