cli_sources += files('lines.c', 'report.c')

embed = find_program('embed')
report_headers = []
foreach name, parts : {
    'page': files('page.html'),
    'style': files('page.css'),
    'script': files('log.js', 'history.js', 'timeline.js', 'page.js'),
}
    report_headers += custom_target(
        'report_' + name,
        input: parts,
        output: name + '.h',
        command: [embed, name, '@INPUT@'],
        capture: true,
    )
endforeach
cli_sources += report_headers
alias_target('generated-headers', report_headers)
