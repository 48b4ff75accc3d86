# liboarlock_cuda.so, if nvcc is found. CMake's own CUDA support is left out: one file needs nvcc,
# and FindCUDAToolkit misses the libraries of NVIDIA's Python packages, which have no plain .so name.

find_program(OARLOCK_NVCC nvcc HINTS ENV CUDA_HOME PATH_SUFFIXES bin PATHS /usr/local/cuda)
if(NOT OARLOCK_CUDA OR NOT OARLOCK_NVCC)
  return()
endif()

file(REAL_PATH ${OARLOCK_NVCC} nvcc)
cmake_path(SET toolkit NORMALIZE ${nvcc}/../..)
set(places HINTS ${toolkit} ${toolkit}/../nccl PATH_SUFFIXES include lib64 lib)
find_path(CUDA_INCLUDE_DIR cublasLt.h ${places})
find_library(CUDART_LIBRARY cudart_static ${places})
find_library(CUBLASLT_LIBRARY NAMES cublasLt libcublasLt.so.13 libcublasLt.so.12 NAMES_PER_DIR ${places})
find_path(NCCL_INCLUDE_DIR nccl.h ${places})
find_library(NCCL_LIBRARY NAMES nccl libnccl.so.2 NAMES_PER_DIR ${places})
if(NOT CUDA_INCLUDE_DIR OR NOT CUDART_LIBRARY OR NOT CUBLASLT_LIBRARY)
  message(WARNING "${nvcc} has no CUDA runtime or cuBLAS beside it, so the CUDA plug-in is left out")
  return()
endif()

# As on the host, subnormals are flushed, and only an explicit fmaf fuses a multiply and an add.
add_custom_command(OUTPUT launcher.o
  COMMAND ${nvcc} -std=c++20 -O2 -ccbin ${CMAKE_CXX_COMPILER} --expt-relaxed-constexpr
    -ftz=true -fmad=false -prec-div=true -prec-sqrt=true
    -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90
    -gencode=arch=compute_90,code=compute_90 -lineinfo
    -Xcompiler=-fPIC,-fvisibility=hidden $<$<BOOL:${OARLOCK_WERROR}>:-Werror=all-warnings>
    -I${PROJECT_SOURCE_DIR} -Xcompiler=-idirafter,${random123_INCLUDE_DIR}
    -MD -MF ${CMAKE_CURRENT_BINARY_DIR}/launcher.d
    -c ${CMAKE_CURRENT_SOURCE_DIR}/launcher.cu -o ${CMAKE_CURRENT_BINARY_DIR}/launcher.o
  DEPENDS launcher.cu
  DEPFILE ${CMAKE_CURRENT_BINARY_DIR}/launcher.d
  COMMAND_EXPAND_LISTS VERBATIM)

add_library(oarlock_cuda MODULE cublas.cc cuda_device.cc platform.cc launcher.o)
target_include_directories(oarlock_cuda SYSTEM PRIVATE ${CUDA_INCLUDE_DIR})
target_link_libraries(oarlock_cuda PRIVATE
  oarlock_plugin_base ${CUBLASLT_LIBRARY} ${CUDART_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS} rt)
target_link_options(oarlock_cuda PRIVATE LINKER:--no-undefined)
if(NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
  target_sources(oarlock_cuda PRIVATE nccl_group.cc)
  target_include_directories(oarlock_cuda SYSTEM PRIVATE ${NCCL_INCLUDE_DIR})
  target_link_libraries(oarlock_cuda PRIVATE ${NCCL_LIBRARY})
else()
  target_sources(oarlock_cuda PRIVATE no_nccl.cc)
endif()
set_target_properties(oarlock_cuda PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib INSTALL_RPATH_USE_LINK_PATH ON)
