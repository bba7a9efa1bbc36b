# The codelets are compiled once for each instruction set, and select.c picks one at start-up.
instruction_sets = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  avx2 = ['-mavx2', '-mfma', '-mf16c', '-mprfchw']
  instruction_sets += {'avx2': avx2, 'avx512': avx2 + ['-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl']}
elif host_machine.cpu_family() == 'aarch64'
  instruction_sets += {'neon': ['-DUSE_NEON']}
endif

# gcc would otherwise gather a loop's loads ahead of their uses until it ran out of registers, and leave plain loops
# scalar. Floating-point traps are never enabled, and allowing for them keeps comparisons from being vectorised.
tuning = cc.get_supported_arguments('-fno-tree-ter', '-fvect-cost-model=dynamic', '-fno-trapping-math')
if get_option('fuzz') # instrumented, the unrolled loops take too long to compile
  tuning += ['-O0', '-fno-sanitize-coverage=trace-cmp']
endif
codelet_sources = files(
  'attention/few_queries.c',
  'attention/linear_attention.c',
  'attention/many_queries.c',
  'attention/rotary.c',
  'conv/conv_rows.c',
  'conv/depthwise.c',
  'conv/direct.c',
  'conv/dots.c',
  'conv/narrow_groups.c',
  'conv/pool.c',
  'conv/pool_rows.c',
  'conv/resample.c',
  'conv/sample.c',
  'conv/weight_grad.c',
  'conv/wide_sample.c',
  'conv/winograd.c',
  'conv/winograd_1d.c',
  'conv/winograd_narrow.c',
  'conv/winograd_paired.c',
  'conv/winograd_weight_grad.c',
  'conv/winograd_wide.c',
  'elementwise/chain.c',
  'elementwise/copy.c',
  'elementwise/dynamic_quantize.c',
  'elementwise/gather.c',
  'elementwise/plane_copy.c',
  'elementwise/shortcuts.c',
  'elementwise/scalar_loops.c',
  'integer/blocks.c',
  'integer/byte_conv.c',
  'integer/byte_depthwise.c',
  'integer/byte_pool.c',
  'integer/byte_winograd.c',
  'integer/lookup.c',
  'integer/microkernels.c',
  'integer/outliers.c',
  'integer/pack_quads.c',
  'integer/requantize.c',
  'matmul/byte_gemm.c',
  'matmul/few_columns.c',
  'matmul/gemm.c',
  'matmul/half_partials.c',
  'matmul/microkernels.c',
  'matmul/multiply.c',
  'matmul/pairwise.c',
  'matmul/partials.c',
  'matmul/plain_matmul.c',
  'matmul/recurrence.c',
  'matmul/routed_gemm.c',
  'matmul/unpacked_gemm.c',
  'reduce/moments.c',
  'reduce/first_maximum.c',
  'reduce/reduce.c',
  'reduce/scan_sort.c',
  'reduce/softmax_norm.c',
  'table.c',
  'trees/forest.c',
  'weights/block_gemm.c',
  'weights/gemv.c',
  'weights/unpack.c',
)

foreach name, flags : instruction_sets
  codelet_libraries += static_library(
    'codelets-' + name,
    codelet_sources,
    c_args: flags + tuning + ['-DISA_NAME=' + name],
    include_directories: root,
    dependencies: dependency('glib-2.0', include_type: 'system'),
    gnu_symbol_visibility: 'hidden',
  )
endforeach
