configure_file(
    input: 'verbatim.pc.in',
    output: 'verbatim.pc',
    configuration: {'version': meson.project_version(), 'libdir': private_libdir},
    install_dir: 'lib' / 'pkgconfig',
)

install_man(
    configure_file(
        input: 'verbatim.1.in',
        output: 'verbatim.1',
        configuration: {'version': meson.project_version()},
    ),
)

foreach shell, path : {
    'bash': 'bash-completion/completions/verbatim',
    'fish': 'fish/vendor_completions.d/verbatim.fish',
    'zsh': 'zsh/site-functions/_verbatim',
}
    install_data('completions/verbatim.' + shell, rename: path, install_dir: get_option('datadir'))
endforeach

doc_dir = get_option('datadir') / 'doc/verbatim'
install_data('../LICENSE', '../README.md', install_dir: doc_dir)
install_subdir('../docs', install_dir: doc_dir)
