target_sources(tensmith_compiler PRIVATE
  disassembler.cpp explain.cpp graph_fields.cpp program_fields.cpp section.cpp shipped_code.cpp
  tables.cpp)
target_link_libraries(tensmith_compiler PRIVATE tensmith_disassemblers)
