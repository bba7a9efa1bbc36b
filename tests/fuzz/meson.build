fuzz_targets = {
  'ir_text': files('ir_text.c'),
  'media': files('media.c'),
  'onnx': files('onnx.c', 'onnx_mutator.c'),
  'small_files': files('small_files.c'),
  'tensors': files('tensors.c'),
  'tsx': files('tsx.c'),
}
fuzz_shared = files('budget.c', 'fuzz.c', 'mutator.c')

# Any other build only compiles them, so that they keep up with the library.
if not get_option('fuzz')
  if cc.has_header('sanitizer/lsan_interface.h')
    foreach name, own : fuzz_targets
      fuzz_shared += own
    endforeach
    static_library('fuzz', fuzz_shared, 'seeds.c', include_directories: root, dependencies: [deps, media_deps, check])
  endif
  subdir_done()
endif

# See budget.c.
wrapped = []
foreach name : ['mmap', 'tensor_new', 'op_evaluate', 'prepare_kernel', 'take_jump', 'lower_for_tiles',
  'thread_pool_size', 'thread_pool_most', 'thread_pool_width', 'check_not_cancelled',
  'g_intern_string', '__sanitizer_cov_trace_cmp8', '__sanitizer_cov_trace_const_cmp8']
  wrapped += '-Wl,--wrap=' + name
endforeach
fuzz_dep = declare_dependency(
  link_whole: static_library('fuzz', fuzz_shared, include_directories: root, dependencies: deps),
  link_args: wrapped,
  dependencies: [core_dep, media_deps],
)

formats = static_library('formats', format_sources, include_directories: root, dependencies: [deps, media_deps])
foreach name, own : fuzz_targets
  executable(name, own, dependencies: fuzz_dep, link_with: formats, link_args: '-fsanitize=fuzzer')
endforeach
executable('make-seeds', 'seeds.c', '../harness.c', '../support/onnx_text.c', dependencies: [fuzz_dep, check],
  c_args: test_args, link_args: '-Wl,--defsym=LLVMFuzzerMutate=0')
