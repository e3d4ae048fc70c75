subdir('cm')
