# The codelets are compiled once for each instruction set, and plan.c picks one at start-up.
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
codelet_sources = files(
  'isa/attention.c',
  'isa/byte_gemm.c',
  'isa/chain.c',
  'isa/conv.c',
  'isa/copy.c',
  'isa/crossed.c',
  'isa/depthwise.c',
  'isa/gather.c',
  'isa/gemm.c',
  'isa/lines.c',
  'isa/links.c',
  'isa/multiply.c',
  'isa/partials.c',
  'isa/pool.c',
  'isa/reduce.c',
  'isa/resample.c',
  'isa/rows.c',
  'isa/strips.c',
  'isa/table.c',
  'isa/weight_grad.c',
  'isa/winograd.c',
  'isa/winograd_narrow.c',
  'isa/winograd_paired.c',
  'isa/winograd_wide.c',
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
