/* The lock of the pages, and what becomes of adopted pages at a fork, which takes that lock. */
#pragma once

void vb_pages_lock(void);
void vb_pages_unlock(void);
