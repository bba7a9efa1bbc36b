# The Python package. Its extension uses the stable ABI, so the headers of any CPython from 3.11 on will do.
wanted = get_option('wheel') ? true : get_option('python')
python = import('python').find_installation(pure: false, required: wanted)
if not python.found() or python.language_version().version_compare('<3.11')
  subdir_done()
endif
python_headers = python.dependency(required: wanted)
if not python_headers.found()
  subdir_done()
endif

binding_sources = files('binding/module.c', 'binding/session.c', 'binding/trainer.c', 'binding/values.c')
exports = meson.current_source_dir() / 'binding/exports.map'
subdir('tessera')
if get_option('wheel')
  install_data('launcher.py', rename: 'tessera', install_dir: get_option('bindir'))
endif
