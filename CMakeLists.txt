# redsched is pure Python. Under pip, scikit-build-core runs this file and packs the folders that pyproject.toml
# names. In a checkout it gives the developer's targets:
#
#   cmake -S . -B build && cmake --build build --target check-redsched    (or lint, or wheel)
cmake_minimum_required(VERSION 3.20)
project(redsched LANGUAGES NONE)

if(SKBUILD)
  install(DIRECTORY examples/ DESTINATION redsched/examples PATTERN __pycache__ EXCLUDE)
  return()
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)

# The package as it is installed, made of links into the checkout, so that mypy and the tests see all of it.
set(stage ${PROJECT_BINARY_DIR}/python_packages)
file(GLOB members CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/python/redsched/*)
list(FILTER members EXCLUDE REGEX __pycache__)
file(REMOVE_RECURSE ${stage})
file(MAKE_DIRECTORY ${stage}/redsched)
foreach(member ${members} ${PROJECT_SOURCE_DIR}/passes ${PROJECT_SOURCE_DIR}/tools ${PROJECT_SOURCE_DIR}/examples)
  get_filename_component(name ${member} NAME)
  file(CREATE_LINK ${member} ${stage}/redsched/${name} SYMBOLIC)
endforeach()

add_custom_target(check-redsched
  COMMAND ${CMAKE_COMMAND} -E env PYTHONPATH=${stage} ${Python_EXECUTABLE} -m pytest -n auto
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  COMMENT "Running the lit and pytest suites"
  USES_TERMINAL)

get_filename_component(scripts ${Python_EXECUTABLE} DIRECTORY)
find_program(LINT_IMPORTS lint-imports HINTS ${scripts})
add_custom_target(lint
  COMMAND ${Python_EXECUTABLE} -m ruff check ${PROJECT_SOURCE_DIR}
  COMMAND ${Python_EXECUTABLE} -m ruff format --check ${PROJECT_SOURCE_DIR}
  COMMAND ${Python_EXECUTABLE} -m mypy --config-file ${PROJECT_SOURCE_DIR}/pyproject.toml --exclude examples -p redsched
  COMMAND ${LINT_IMPORTS} ${PROJECT_SOURCE_DIR}/pyproject.toml --no-cache
  WORKING_DIRECTORY ${stage}
  COMMENT "Running ruff, mypy and import-linter"
  USES_TERMINAL)

add_custom_target(wheel
  COMMAND ${Python_EXECUTABLE} -m pip wheel --no-deps --wheel-dir ${PROJECT_BINARY_DIR}/dist ${PROJECT_SOURCE_DIR}
  USES_TERMINAL)
