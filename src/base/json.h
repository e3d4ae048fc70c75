#pragma once

/* The longest that a character gets in a JSON string, with a null after it. */
#define VB_JSON_CHARACTER_MAX sizeof("\\ufffd")

/*
 * Writes the character at `text` as it stands in a JSON string, and returns where the next begins.
 * A byte that is not UTF-8 becomes U+FFFD.
 */
const char *vb_json_escape(const char *text, char escaped[VB_JSON_CHARACTER_MAX]);
