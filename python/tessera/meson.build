package_folder = python.get_install_dir() / 'tessera'

extension = shared_module(
  '_core',
  binding_sources,
  name_prefix: '',
  name_suffix: 'abi3.so',
  dependencies: [core_dep, python_headers.partial_dependency(compile_args: true, includes: true).as_system()],
  link_args: ['-Wl,--version-script=' + exports, '-Wl,-z,nodelete'],
  link_depends: exports,
  install: get_option('wheel'),
  install_dir: package_folder,
)

command = custom_target(
  'command',
  input: tessera,
  output: 'tessera',
  command: ['ln', '-f', '@INPUT@', '@OUTPUT@'],
  build_by_default: true,
  install: get_option('wheel'),
  install_dir: package_folder,
)

# Copies beside the extension make the build folder importable.
package_files = [
  '__init__.py',
  '__main__.py',
  '_core.pyi',
  '_decoder.py',
  '_inspect.py',
  '_iobinding.py',
  '_options.py',
  '_patch.py',
  '_session.py',
  '_trainer.py',
  '_values.py',
  'backend.py',
  'py.typed',
  'torch.py',
]
copies = []
foreach file : package_files
  copies += import('fs').copyfile(file)
endforeach
alias_target('python-package', extension, command, copies)
if get_option('wheel')
  python.install_sources(package_files, subdir: 'tessera')
endif
