cmake_minimum_required(VERSION 3.16)
project(norm C CXX)
find_package(kiln REQUIRED)

add_custom_command(
  OUTPUT norm.kmod
  COMMAND kiln::ir-compile ${CMAKE_CURRENT_SOURCE_DIR}/norm.kiln
          --arch x86-64 --arch x86-64-v3 --arch aarch64 -o norm.kmod
  DEPENDS norm.kiln)
add_custom_target(module ALL DEPENDS norm.kmod)

add_executable(from_cpp from_cpp.cc)
target_link_libraries(from_cpp kiln::load)

add_executable(with_jit with_jit.cc)
target_link_libraries(with_jit kiln::jit)
