cmake_minimum_required(VERSION 3.18)
project(partwhole LANGUAGES NONE)

# Without the means to build them, the package installs without its kernels. pip shows the warning below only with
# --verbose, so _kernels/native.py warns again at run time.
include(CheckLanguage)
check_language(CXX)
if(CMAKE_CXX_COMPILER)
  enable_language(CXX)
  find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
endif()
# Microsoft's compiler lacks the vector extensions. Its clang-cl has them.
if(NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang" OR NOT Python_Development.Module_FOUND)
  message(WARNING "The native kernels need GCC or Clang, and Python's headers. partwhole will use plain PyTorch. "
                  "On Windows, install Visual Studio's Clang tools and give pip -C cmake.args=-TClangCL.")
  # Or a build in this folder would not look again once a compiler is installed.
  unset(CMAKE_CXX_COMPILER CACHE)
  return()
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
find_package(nanobind CONFIG REQUIRED)

# One module for each instruction set. In a shared binary, the linker could keep the AVX-512 copy of an
# inline function and call it on a processor that lacks those instructions.
function(add_kernels name)
  nanobind_add_module(_${name} NOMINSIZE NB_DOMAIN partwhole_${name}
                      csrc/attention.cpp csrc/batch_norm.cpp csrc/bindings.cpp csrc/convolution.cpp
                      csrc/dense_attention.cpp csrc/em.cpp csrc/first_layer.cpp csrc/frozen.cpp csrc/glom.cpp
                      csrc/int16_linear.cpp csrc/routing.cpp csrc/voting.cpp)
  set(flags -O3 -ffp-contract=fast -fno-math-errno -Wall -Wextra ${ARGN})
  if(MSVC)
    list(TRANSFORM flags PREPEND "/clang:")
  endif()
  target_compile_definitions(_${name} PRIVATE MODULE_NAME=_${name})
  target_compile_options(_${name} PRIVATE ${flags})
  install(TARGETS _${name} LIBRARY DESTINATION partwhole/_kernels)
endfunction()

add_kernels(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  add_kernels(avx2 -mavx2 -mfma)
  add_kernels(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma)
endif()
