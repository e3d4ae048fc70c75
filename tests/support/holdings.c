#include "support/holdings.h"

#include <dirent.h>
#include <stdio.h>
#include <string.h>

#include "support/check.h"

size_t count_entries(const char *directory)
{
    DIR *stream = opendir(directory);
    size_t count = 0;

    check(stream);
    while (readdir(stream))
        count++;
    closedir(stream);
    return count - 2;
}

size_t count_descriptors(void)
{
    return count_entries("/proc/self/fd") - 1;
}

size_t count_threads(void)
{
    return count_entries("/proc/self/task");
}

size_t count_shared_mappings(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    char line[4200];
    size_t count = 0;

    check(maps);
    while (fgets(line, sizeof(line), maps))
        count += strstr(line, "-s ") || strstr(line, "/memfd:");
    fclose(maps);
    return count;
}
