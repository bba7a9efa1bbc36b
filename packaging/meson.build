# What an installation holds besides the program: libtessera, its headers, the manual page and completions.

# Ops register themselves from constructors, so both libraries hold the whole core, and both hide all but these names.
public_symbols = 'tessera_[a-z]*'
version_script = configure_file(input: 'libtessera.map.in', output: 'libtessera.map', configuration: {'PUBLIC': public_symbols})

libtessera = shared_library(
  'tessera',
  link_whole: core,
  dependencies: deps,
  link_args: ['-Wl,--version-script=' + meson.current_build_dir() / 'libtessera.map', '-Wl,-z,nodelete'],
  link_depends: version_script,
  version: meson.project_version(),
  soversion: '0',
  install: true,
)

# An archive has no hidden symbols, so its members are first joined into one object, in which the rest can be local.
joined = custom_target(
  'joined',
  input: [core] + codelet_libraries,
  output: 'joined.o',
  command: [cc.cmd_array(), '-r', '-nostdlib', '-o', '@OUTPUT@', '-Wl,--whole-archive', '@INPUT@'],
)
localized = custom_target(
  'localized',
  input: joined,
  output: 'tessera.o',
  command: [find_program('objcopy'), '--wildcard', '--keep-global-symbol=' + public_symbols, '@INPUT@', '@OUTPUT@'],
)
static_library('tessera', localized, install: true)

install_headers('../api/tessera.h', '../api/tessera_plugin.h')

# The libraries are named directly, since naming their packages would make every user install their headers.
import('pkgconfig').generate(
  name: 'Tessera',
  filebase: 'tessera',
  description: 'Compiles and runs ONNX models',
  version: meson.project_version(),
  libraries: ['-L${libdir}', '-ltessera'],
  libraries_private: ['-lgmodule-2.0', '-lglib-2.0', '-ljansson', '-lprotobuf-c', '-lxxhash', '-lzip', '-lpng', '-ljpeg', '-lm', '-pthread'],
)

# The program prints these itself, from the tables behind --help.
manuals = {
  'man': ['tessera.1', get_option('mandir') / 'man1'],
  'bash': ['tessera', get_option('datadir') / 'bash-completion/completions'],
  'zsh': ['_tessera', get_option('datadir') / (get_option('prefix') == '/usr' ? 'zsh/vendor-completions' : 'zsh/site-functions')],
  'fish': ['tessera.fish', get_option('datadir') / 'fish/vendor_completions.d'],
}
foreach form, file : meson.can_run_host_binaries() ? manuals : {}
  custom_target(form, output: file[0], command: [tessera, 'manual', form], capture: true, install: true, install_dir: file[1])
endforeach
