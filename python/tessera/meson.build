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

# Copies beside the extension make the build folder importable.
package_files = ['__init__.py', '__main__.py', '_core.pyi', '_iobinding.py', '_options.py', '_patch.py', '_session.py', '_values.py', 'py.typed']
copies = []
foreach file : package_files
  copies += import('fs').copyfile(file)
endforeach
alias_target('python-package', extension, copies)
if get_option('wheel')
  python.install_sources(package_files, subdir: 'tessera')
endif
