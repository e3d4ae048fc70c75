/* What the kernel says about this process's memory, learned without the code under test. */
#pragma once

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "support/check.h"

#define PAGE ((size_t)getpagesize())
#define READ_WRITE (PROT_READ | PROT_WRITE)

/* Untouched private memory, with an inaccessible page on each side so that it merges with none. */
uint8_t *map_untouched(size_t length);

/* The same, holding the pattern with this seed. */
uint8_t *map_pattern(size_t length, uint64_t seed);

/* Whether the mapping at an address has a flag of smaps, such as "sh" or "lo". */
bool has_flag(const void *address, const char *flag);
bool is_shared(const void *address);
bool is_mapped(const void *address);

size_t mappings_in(const void *address, size_t length);
size_t all_mappings(void);
size_t resident_pages(const void *address, size_t length);
uint64_t page_faults(void);
/* The bytes of memory that the arena of a process with no peers has. */
size_t shared_memory_in_use(void);
/* From /proc/self/status. */
size_t status_number(const char *label);

/* Makes a system call fail from now on, as a container's seccomp profile or an old kernel would. */
void block_call(long number, int error);
void block_call_with(long number, unsigned argument, uint32_t value, int error);

/* Gives up root if this process has it. */
void become_ordinary(void);

/* Each skips the case if the machine does not allow it. */
void require_userfaultfd(bool privileged);
void require_mapping_queries(void);

void block_mapping_queries(void);

/* Returns once the thread sleeps in this system call. */
void await_sleep_in(int thread, long call);

/* Starts a thread that sleeps for good. */
void start_sleeper(void);

/* A thread that counts up a word in each page of a range, and fails if a count is ever off. */
struct writer;
struct writer *start_writer(uint8_t *pages, size_t length);
/* Returns once it has been over every page again. */
void await_lap(struct writer *writer);
void stop_writer(struct writer *writer);
