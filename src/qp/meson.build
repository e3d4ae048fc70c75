core_sources += files(
    'ah.c',
    'post.c',
    'qp.c',
    'state.c',
    'transitions.c',
)

subdir('dc')
subdir('xrc')
