cli_sources += files('lines.c', 'report.c')

embed = find_program('embed')
foreach name, parts : {
    'page': files('page.html'),
    'style': files('page.css'),
    'script': files('log.js', 'history.js', 'timeline.js', 'page.js'),
}
    cli_sources += custom_target(
        'report_' + name,
        input: parts,
        output: name + '.h',
        command: [embed, name, '@INPUT@'],
        capture: true,
    )
endforeach
