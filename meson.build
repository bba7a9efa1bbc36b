project(
  'tessera',
  'c',
  version: '0.1.0',
  meson_version: '>=1.0',
  default_options: ['c_std=gnu11', 'buildtype=release', 'optimization=2', 'warning_level=2', 'werror=true', 'pkgconfig.relocatable=true'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  # Rounding must not depend on where the compiler chooses to fuse; codelets ask for fused multiply-adds by name.
  '-ffp-contract=off',
  '-fno-math-errno',
  # Tables leave trailing fields to be zero.
  '-Wno-missing-field-initializers',
  language: 'c',
)
if get_option('fuzz')
  # clang's check on pointer arithmetic stops at NULL + 0, which is where every empty GArray starts.
  add_project_arguments('-fsanitize=fuzzer-no-link', '-fno-sanitize=pointer-overflow', '-fno-sanitize-recover=all',
    '-gline-tables-only', language: 'c')
endif

root = include_directories('.')
deps = [
  cc.find_library('m'),
  dependency('threads'),
  dependency('glib-2.0', version: '>=2.74', include_type: 'system'),
  dependency('gmodule-no-export-2.0', include_type: 'system'),
  dependency('jansson'),
  dependency('libprotobuf-c'),
  dependency('libxxhash'),
]

# Each folder adds its files to `sources`, and any library that only it needs to `deps`.
sources = []
codelet_libraries = []
subdir('ir')
subdir('frontend')
subdir('passes')
subdir('backend')
subdir('api')
subdir('train')

core = static_library(
  'tessera-core',
  sources,
  include_directories: root,
  dependencies: deps,
  link_with: codelet_libraries,
  gnu_symbol_visibility: 'hidden',
)
core_dep = declare_dependency(link_whole: core, include_directories: root, dependencies: deps)

subdir('cmd')
subdir('python')
if not get_option('wheel')
  subdir('packaging')
  subdir('examples')
  subdir('tests')
endif
