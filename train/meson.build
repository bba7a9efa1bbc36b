sources += files(
  'adaptation.c',
  'checkpoint.c',
  'dataset.c',
  'head.c',
  'learning_rate.c',
  'library.c',
  'linear_layers.c',
  'loop.c',
  'lora.c',
  'options.c',
  'setup.c',
  'trainer.c',
  'variables.c',
  'workspace.c',
)

# cmd/train/ranks.c looks for the module in this folder of a build, and in lib/tessera beside the installed bin/.
mpi = dependency('mpi', language: 'c', required: get_option('mpi'), include_type: 'system')
if mpi.found()
  shared_module('tessera-mpi', 'mpi.c', name_prefix: '', include_directories: root, dependencies: mpi, install: true,
    install_dir: 'lib/tessera')
endif
