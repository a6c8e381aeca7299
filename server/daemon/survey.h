/* The requests `list` and `info`, which look through /proc for the attached processes. */
#pragma once
#include "daemon/server.h"

WS_MUST_CHECK int ws_survey_list(struct ws_server *server, struct ws_peer *peer, json_t *request,
                                 struct ws_error *err);
WS_MUST_CHECK int ws_survey_info(struct ws_server *server, struct ws_peer *peer, json_t *request,
                                 struct ws_error *err);
