/* Leaving the shell or notebook that started the server. */
#pragma once
#include "contract/error.h"

/* Forks. The first process stays in here, and exits with the outcome that the second reports. The
 * second returns, in a session of its own, with nothing inherited but its environment. */
WS_MUST_CHECK int ws_detach(int *report_fd, struct ws_error *err);

/* Closes `report_fd`. `failure` is NULL for success. */
void ws_detach_report(int report_fd, const char *failure);

/* Closes the descriptors above standard error that this program did not open itself. */
void ws_detach_close_inherited(void);
