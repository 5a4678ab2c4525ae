cmake_minimum_required(VERSION 3.25)
project(chat LANGUAGES C)

find_package(taruca REQUIRED)
add_executable(chat chat.c)
target_link_libraries(chat PRIVATE taruca::taruca)
