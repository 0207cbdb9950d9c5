cmake_minimum_required(VERSION 3.20...4.0)
# Before the search for a compiler, whose failure would hide the reason.
if(CMAKE_HOST_WIN32)
  message(FATAL_ERROR "samebits does not support Windows itself. Install it under WSL.")
endif()
project(samebits LANGUAGES CXX)

if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|aarch64|arm64)$" OR NOT CMAKE_SIZEOF_VOID_P EQUAL 8)
  math(EXPR bits "8 * ${CMAKE_SIZEOF_VOID_P}")
  message(FATAL_ERROR "samebits supports 64-bit x86-64 and AArch64, not ${bits}-bit ${CMAKE_SYSTEM_PROCESSOR}.")
endif()

# The kernels are written in these compilers' vector types, and the flags below keep their arithmetic exact.
set(oldest_GNU 11)
set(oldest_Clang 14)
set(oldest_AppleClang 14)
set(oldest ${oldest_${CMAKE_CXX_COMPILER_ID}})
if(NOT oldest OR CMAKE_CXX_COMPILER_VERSION VERSION_LESS oldest)
  message(FATAL_ERROR "samebits needs GCC ${oldest_GNU} or Clang ${oldest_Clang} or newer, not "
                      "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}. Name one, as in: CXX=g++-12 pip install .")
endif()

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux")
  message(WARNING "samebits is untested on ${CMAKE_SYSTEM_NAME}. Run `samebits selftest` once it is installed.")
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# These come after the user's own flags: a fused multiply-add that the source does not spell out changes bits.
add_compile_options(-ffp-contract=off -fno-fast-math -fno-math-errno -Wall -Wextra -Wno-psabi)
# The formulas in native/math include "simd/simd.h". A GPU thread takes its width-1 case.
include_directories(native native/cpu)
find_package(Threads REQUIRED)

# The core knows nothing of Python.
file(GLOB core_sources CONFIGURE_DEPENDS native/cpu/drivers/*.cpp native/cpu/runtime/*.cpp)
add_library(core STATIC ${core_sources})
target_link_libraries(core PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

file(GLOB kernel_sources CONFIGURE_DEPENDS native/cpu/kernels/*.cpp)
function(add_instruction_set name)
  add_library(kernels_${name} OBJECT ${kernel_sources})
  # GCC cannot follow values from one pass of a tile to the next, and warns about its own AVX-512 intrinsics.
  target_compile_options(kernels_${name} PRIVATE ${ARGN}
                         "$<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized;-Wno-uninitialized>")
  target_sources(core PRIVATE $<TARGET_OBJECTS:kernels_${name}>)
endfunction()

add_instruction_set(scalar)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|amd64")
  add_instruction_set(avx2 -DSB_AVX2 -mavx2 -mfma -mf16c)
  add_instruction_set(avx512 -DSB_AVX512 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma -mf16c)
else()
  add_instruction_set(neon -DSB_NEON)
endif()

option(SAMEBITS_TEST_DRIVERS "Build the programs of tests/native instead of the extension" OFF)
if(SAMEBITS_TEST_DRIVERS)
  add_subdirectory(tests/native)
  return()
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_STRIP_TRAILING_WHITESPACE OUTPUT_VARIABLE nanobind_ROOT)
find_package(nanobind CONFIG REQUIRED)

# The primitives and plans know nothing of Python either. Their code runs once a call, not once an element.
file(GLOB plan_sources CONFIGURE_DEPENDS native/ops/*.cpp native/graph/*.cpp)
add_library(plans STATIC ${plan_sources})
target_compile_options(plans PRIVATE -O2)
target_link_libraries(plans PUBLIC core cuda_launches)

# The GPU's kernels are compiled where they run, so the extension carries their source.
file(GLOB kernel_headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/native native/cuda/kernels/*.h native/math/*.h)
list(APPEND kernel_headers base/exact.h base/spectral.h base/types.h cpu/simd/scalar.h cpu/simd/simd.h)
list(TRANSFORM kernel_headers PREPEND native/ OUTPUT_VARIABLE kernel_paths)
add_custom_command(OUTPUT kernel_sources.cpp DEPENDS native/cuda/embed.cmake ${kernel_paths} VERBATIM
                   COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/native "-DFILES=${kernel_headers}"
                           -DOUTPUT=kernel_sources.cpp -P ${PROJECT_SOURCE_DIR}/native/cuda/embed.cmake)
file(GLOB launch_sources CONFIGURE_DEPENDS native/cuda/drivers/*.cpp native/cuda/runtime/*.cpp)
add_library(cuda_launches STATIC ${launch_sources} kernel_sources.cpp)
target_compile_options(cuda_launches PRIVATE -O1)
target_link_libraries(cuda_launches PUBLIC ${CMAKE_DL_LIBS})
set_target_properties(cuda_launches PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
set_source_files_properties(kernel_sources.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

file(GLOB binding_sources CONFIGURE_DEPENDS native/bindings/*.cpp)
nanobind_add_module(_core NOMINSIZE NB_SUPPRESS_WARNINGS ${binding_sources})
target_include_directories(_core SYSTEM PRIVATE native/third_party)
target_link_libraries(_core PRIVATE plans)
install(TARGETS _core LIBRARY DESTINATION samebits)
