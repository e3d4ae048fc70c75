# The tests build these two by themselves.
schedule_sources = files('draw.c', 'schedule.c')
shrink_sources = files('shrink.c')

cli_sources += files('chaos.c', 'plan.c', 'play.c') + schedule_sources + shrink_sources
