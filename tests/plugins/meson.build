plugin_header = include_directories('../../api')
test_plugins = [
  shared_module('softshrink', '../../examples/softshrink.c', include_directories: plugin_header, name_prefix: ''),
  shared_module('trials', 'trials.c', include_directories: plugin_header, name_prefix: ''),
  shared_module('trials-2', 'trials.c', include_directories: plugin_header, name_prefix: '', c_args: '-DVERSION="2"'),
  shared_module('future', 'trials.c', include_directories: plugin_header, name_prefix: '', c_args: '-DINTERFACE=99'),
]
