core_sources += files(
    'rc.c',
    'rendezvous.c',
    'types.c',
    'uc.c',
    'ud.c',
)

subdir('dc')
subdir('srd')
subdir('xrc')
