// No calls, so no decisions.
int version(void) { return 3; }
