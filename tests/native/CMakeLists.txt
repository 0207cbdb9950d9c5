# `driver` runs the core exactly as the extension has it. `driver_address` and `driver_thread` run it under
# sanitizers, and `driver_sixteen` is `driver_address` with 16 emulated lanes in the place of the scalar kernels.
file(GLOB harness_sources CONFIGURE_DEPENDS driver/*.cpp)
add_library(harness OBJECT ${harness_sources})
target_compile_options(harness PRIVATE -O1)

add_executable(driver)
target_link_libraries(driver PRIVATE harness core)
if(CMAKE_CROSSCOMPILING)
  return()
endif()

# AVX-512 is linked in unchecked, since the emulated lanes run the same logic and their masks can be checked.
if(TARGET kernels_avx2)
  set(vectors kernels_avx2)
  set(unchecked kernels_avx512)
else()
  set(vectors kernels_neon)
endif()
get_target_property(vector_flags ${vectors} COMPILE_OPTIONS)

set(address_flags -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all)
set(thread_flags -fsanitize=thread)
# These make the kernels several times quicker to compile. A null pointer faults anyway.
set(address_kernel_flags -fno-sanitize=null,vptr,object-size -fno-sanitize-address-use-after-scope -fno-exceptions
                         "$<$<CXX_COMPILER_ID:GNU>:--param=asan-instrumentation-with-call-threshold=0>")

function(add_checked_objects name sanitizer sources)
  add_library(${name} OBJECT ${sources})
  target_compile_options(${name} PRIVATE -O0 -g1 -UNDEBUG ${${sanitizer}_flags} ${ARGN})
endfunction()

# The checked objects come first, so that the linker keeps their copies of inline functions.
function(add_checked_driver name sanitizer narrowest)
  add_executable(${name})
  target_link_libraries(${name} PRIVATE ${sanitizer}_core ${narrowest} ${sanitizer}_vectors ${unchecked} harness
                        Threads::Threads ${CMAKE_DL_LIBS})
  target_link_options(${name} PRIVATE ${${sanitizer}_flags})
endfunction()

foreach(sanitizer address thread)
  add_checked_objects(${sanitizer}_core ${sanitizer} "${core_sources}")
  add_checked_objects(${sanitizer}_scalar ${sanitizer} "${kernel_sources}" ${${sanitizer}_kernel_flags})
  add_checked_objects(${sanitizer}_vectors ${sanitizer} "${kernel_sources}" ${${sanitizer}_kernel_flags} ${vector_flags})
  add_checked_driver(driver_${sanitizer} ${sanitizer} ${sanitizer}_scalar)
endforeach()

add_checked_objects(sixteen_lanes address "${kernel_sources}" ${address_kernel_flags})
target_include_directories(sixteen_lanes BEFORE PRIVATE sixteen_lanes)
add_checked_driver(driver_sixteen address sixteen_lanes)
