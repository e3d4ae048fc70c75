#pragma once

/* `verbatim faults`: prints the words that a fault can be made of. */
void vb_vocabulary_print(void);
