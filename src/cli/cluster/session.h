/* The host's side of one `verbatim on`. */
#pragma once

/* For a new process, with all signals blocked, that has nothing else to do. */
_Noreturn void vb_session_serve(int socket);
