# LLVM, MLIR and LLD, linked statically, as the interface targets tensmith_llvm, tensmith_mlir,
# tensmith_disassemblers and tensmith_lld.
include_guard(GLOBAL)

find_program(TENSMITH_LLVM_CONFIG NAMES llvm-config-22 llvm-config REQUIRED)
execute_process(COMMAND ${TENSMITH_LLVM_CONFIG} --cmakedir OUTPUT_VARIABLE llvm_cmake_folder
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
set(CMAKE_FIND_PACKAGE_TARGETS_GLOBAL ON)
find_package(LLVM 22.1 REQUIRED CONFIG HINTS ${llvm_cmake_folder})
find_package(MLIR REQUIRED CONFIG HINTS ${llvm_cmake_folder}/../mlir)
find_package(LLD REQUIRED CONFIG HINTS ${llvm_cmake_folder}/../lld)
set(CMAKE_FIND_PACKAGE_TARGETS_GLOBAL OFF)

function(tensmith_drop_dependency target pattern)
  get_target_property(libraries ${target} INTERFACE_LINK_LIBRARIES)
  if(libraries)
    list(FILTER libraries EXCLUDE REGEX ${pattern})
    set_target_properties(${target} PROPERTIES INTERFACE_LINK_LIBRARIES "${libraries}")
  endif()
endfunction()

# compiler/linking/unused_llvm.cpp defines what LLD expects of Polly and of the other targets.
tensmith_drop_dependency(LLVMExtensions "^Polly$")

add_library(tensmith_llvm INTERFACE)
target_include_directories(tensmith_llvm SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_link_libraries(tensmith_llvm INTERFACE
  LLVMX86CodeGen LLVMX86AsmParser LLVMAArch64CodeGen LLVMAArch64AsmParser LLVMPasses LLVMLTO
  LLVMDTLTO LLVMOption LLVMDebugInfoDWARF LLVMFrontendOpenMP LLVMIRReader)
# These drop what nothing calls, such as the z3 solver.
target_link_options(tensmith_llvm INTERFACE LINKER:--gc-sections LINKER:--as-needed)

# MLIR's and LLD's own targets name the shared LLVM.
foreach(library IN LISTS MLIR_EXPORTED_TARGETS ITEMS lldCommon lldELF)
  get_target_property(libraries ${library} INTERFACE_LINK_LIBRARIES)
  if(libraries)
    list(TRANSFORM libraries REPLACE "^LLVM$" tensmith_llvm)
    set_target_properties(${library} PROPERTIES INTERFACE_LINK_LIBRARIES "${libraries}")
  endif()
endforeach()

add_library(tensmith_mlir INTERFACE)
target_include_directories(tensmith_mlir SYSTEM INTERFACE ${MLIR_INCLUDE_DIRS})
target_link_libraries(tensmith_mlir INTERFACE
  MLIRArithDialect MLIRControlFlowDialect MLIRFuncDialect MLIRLLVMDialect MLIRMathDialect
  MLIRSCFDialect MLIRUBDialect MLIRVectorDialect
  MLIRMathTransforms MLIRPass MLIRTransforms
  MLIRArithToLLVM MLIRControlFlowToLLVM MLIRFuncToLLVM MLIRMathToLLVM MLIRReconcileUnrealizedCasts
  MLIRSCFToControlFlow MLIRUBToLLVM MLIRVectorToLLVM
  MLIRBuiltinToLLVMIRTranslation MLIRLLVMToLLVMIRTranslation MLIRTargetLLVMIRExport
  tensmith_llvm)

add_library(tensmith_disassemblers INTERFACE)
target_link_libraries(tensmith_disassemblers INTERFACE
  LLVMX86Disassembler LLVMAArch64Disassembler tensmith_llvm)

add_library(tensmith_lld INTERFACE)
target_include_directories(tensmith_lld SYSTEM INTERFACE ${LLD_INCLUDE_DIRS})
target_link_libraries(tensmith_lld INTERFACE lldELF lldCommon tensmith_llvm)
