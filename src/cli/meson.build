cli_sources += files(
    'audience.c',
    'cq_survey.c',
    'cluster_faults.c',
    'device_trials.c',
    'doctor.c',
    'environment.c',
    'facilities.c',
    'fault_list.c',
    'inject.c',
    'injection.c',
    'json.c',
    'libraries.c',
    'log_file.c',
    'main.c',
    'options.c',
    'orphans.c',
    'output_tail.c',
    'program.c',
    'ps.c',
    'recorder.c',
    'records.c',
    'stand_ins.c',
    'supervisor.c',
    'survey.c',
    'top.c',
    'trial.c',
    'vocabulary.c',
    'waiting.c',
)
subdir('chaos')
subdir('cluster')
subdir('report')
subdir('sweep')

# Each drop-in also gets a second name that no other library has: libraries.c says why.
link_prefix = 'verbatim-'
drop_in_files = []
foreach drop_in : drop_ins
    file = 'lib' + drop_in['name'] + '.so'
    if 'soversion' in drop_in
        file += '.@0@'.format(drop_in['soversion'])
    endif
    if not drop_in.get('for_clusters', false)
        drop_in_files += '"@0@",'.format(file)
    endif
    link = link_prefix + file
    run_command('ln', '-sfn', file, meson.project_build_root() / 'src' / link, check: true)
    install_symlink(link, pointing_to: file, install_dir: private_libdir)
endforeach

link = link_prefix + 'librpma.so.0'
run_command('ln', '-sfn', 'rpma/librpma.so.0', meson.project_build_root() / 'src' / link, check: true)
install_symlink(link, pointing_to: 'rpma/librpma.so.0', install_dir: private_libdir)

configure_file(
    output: 'layout.h',
    configuration: {
        'VB_DROP_IN_FILES': ' '.join(drop_in_files),
        'VB_LINK_PREFIX': '"@0@"'.format(link_prefix),
        'VB_PRIVATE_LIBDIR': '"@0@"'.format(private_libdir),
    },
)
