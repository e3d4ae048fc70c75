core_sources += files(
    'address.c',
    'area.c',
    'compression.c',
    'cq.c',
    'cqe.c',
    'decode.c',
    'doorbells.c',
    'engine.c',
    'qp.c',
    'receives.c',
    'uar.c',
)
