/* Giving the child of a fork its own copy of adopted pages. */
#pragma once

/* Opens or closes the descriptors that moves and forks need. It holds the lock of the pages. */
void vb_pages_settle_descriptors(void);
