# Builds one row of the `shipped` benchmark, from the lists that rows.py sets.
cmake_minimum_required(VERSION 3.19)
project(shipped C CXX ASM)
set(CMAKE_CXX_EXTENSIONS OFF)
add_compile_options(${COMPILE_FLAGS})

if(LIBRARY_SOURCES)
  add_library(${NAME} SHARED ${LIBRARY_SOURCES})
  add_executable(client ${SOURCES})
  target_link_libraries(client PRIVATE ${NAME} ${LINK_FLAGS})
else()
  add_executable(${NAME} ${SOURCES})
endif()
target_link_libraries(${NAME} PRIVATE ${LINK_FLAGS})
