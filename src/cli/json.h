#pragma once

/* Prints a JSON string, or null. Bytes that are not UTF-8 become U+FFFD. */
void vb_json_string(const char *text);

/* Prints `, "name": ` and that. */
void vb_json_member(const char *name, const char *text);
