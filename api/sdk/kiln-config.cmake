# find_package(kiln) gives kiln::load, which runs compiled modules, kiln::jit, which also compiles
# them, and the tool kiln::ir-compile. A program links one of the two libraries, not both.
if(TARGET kiln::load)
  return()
endif()

get_filename_component(_kiln_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)

function(_kiln_import target file)
  add_library(${target} SHARED IMPORTED)
  set_target_properties(${target} PROPERTIES
    IMPORTED_LOCATION "${_kiln_prefix}/lib/${file}"
    IMPORTED_SONAME "${file}"
    INTERFACE_INCLUDE_DIRECTORIES "${_kiln_prefix}/include")
  if(CMAKE_CXX_COMPILER_LOADED)
    set_property(TARGET ${target} PROPERTY INTERFACE_COMPILE_FEATURES cxx_std_20)
  endif()
endfunction()

_kiln_import(kiln::load libkiln_load.so)
_kiln_import(kiln::jit libkiln.so)
add_executable(kiln::ir-compile IMPORTED)
set_property(TARGET kiln::ir-compile PROPERTY IMPORTED_LOCATION "${_kiln_prefix}/bin/ir-compile")
